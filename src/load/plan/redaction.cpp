#include "load/plan/redaction.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/secret_names.hpp"
#include "base/secrets.hpp"
#include "base/text.hpp"
#include "load/api/replies.hpp"

namespace fullwarp::load {
namespace {

bool names_a_secret(std::string_view name) { return secrecy_of(name) != Secrecy::none; }

std::string hidden_value(std::string_view flag, std::string value) {
  if (flag == "--api-key") return kHidden;
  if (flag == "--header") return value.substr(0, value.find(':')) + ": " + kHidden;
  if (flag == "--param" && names_a_secret(value.substr(0, value.find('='))))
    return value.substr(0, value.find('=') + 1) + kHidden;
  const std::size_t scheme = value.find("://");
  if (scheme == std::string::npos || flag == "--prompt") return value;
  if (const std::size_t query = value.find_first_of("?#"); query != std::string::npos)
    value.replace(query + 1, std::string::npos, kHidden);
  const std::size_t at = value.rfind('@', value.find('/', scheme + 3));
  if (at != std::string::npos && at > scheme) value.replace(scheme + 3, at - scheme - 3, kHidden);
  return value;
}

std::string replaced(std::string_view text, char letter, std::string_view spelling) {
  return join(split(text, letter), spelling);
}

std::vector<std::string> secrets_of(const Spec& spec) {
  std::vector<std::string> secrets;
  // The pieces of a value, since a server may repeat a token without its "Bearer".
  const auto add_pieces = [&](std::string value) {
    std::ranges::replace_if(
        value,
        [](char letter) { return std::string_view(";,&=:?\"").find(letter) != std::string_view::npos; }, ' ');
    for (const std::string_view piece : split(value, ' ')) {
      // As it is, and as a URL, PHP's JSON and .NET's JSON spell it.
      secrets.insert(secrets.end(), {std::string(piece), percent_encode(piece), replaced(piece, '/', "\\/"),
                                     replaced(piece, '+', "\\u002B")});
    }
  };
  for (const auto& [name, value] : spec.headers) {
    const std::array plain{"content-type", "accept", "host", "user-agent"};
    if (std::ranges::count(plain, to_lower(name)) == 0) add_pieces(value);
  }
  for (const auto& [name, value] : spec.openai.parameters) {
    if (names_a_secret(name)) add_pieces(value);
  }
  if (spec.url.credentials) add_pieces(*spec.url.credentials + " " + base64(*spec.url.credentials));
  add_pieces(spec.url.query + " " + percent_decode(spec.url.query));
  // Shorter pieces are no keys, and hiding them would make the message unreadable.
  std::erase_if(secrets, [](const std::string& secret) { return secret.size() < 4 || secret == "Bearer"; });
  return secrets;
}

}  // namespace

std::vector<std::string> redact_arguments(std::vector<std::string> arguments) {
  std::string flag;
  for (std::string& word : arguments) {
    const std::size_t sign = word.find('=');
    const bool is_value = flag == "--api-key" || flag == "--header" || !word.starts_with("--");
    if (is_value) {
      word = hidden_value(std::exchange(flag, ""), word);
    } else if (sign == std::string::npos) {
      flag = word;
    } else {
      flag.clear();
      word = word.substr(0, sign + 1) + hidden_value(word.substr(0, sign), word.substr(sign + 1));
    }
  }
  return arguments;
}

std::string redact_server_error(std::string_view body, const Spec& spec) {
  std::string text = message_in(body);
  const std::vector<std::string> secrets = secrets_of(spec);
  for (std::size_t at = 0; at < text.size(); ++at) {
    std::size_t longest = 0;
    for (const std::string& secret : secrets) {
      // Its start is enough, since the text may have been cut in the middle of it.
      const auto length = static_cast<std::size_t>(
          std::ranges::mismatch(secret, std::string_view(text).substr(at)).in1 - secret.begin());
      if (length >= std::min<std::size_t>(secret.size(), 8)) longest = std::max(longest, length);
    }
    if (longest == 0) continue;
    text.replace(at, longest, kHidden);
    at += std::string_view(kHidden).size() - 1;
  }
  std::ranges::replace_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; }, ' ');
  text.erase(std::ranges::unique(text, [](char first, char second) { return first == ' ' && second == ' '; })
                 .begin(),
             text.end());
  constexpr std::size_t kLongest = 240;
  return printable(text.size() > kLongest ? text.substr(0, kLongest) + "…" : text);
}

}  // namespace fullwarp::load
