#include "base/secrets.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <set>
#include <vector>

#include "base/secret_names.hpp"
#include "base/text.hpp"

namespace fullwarp {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;
/// The first three are how a quote is spelled inside a string of its own kind.
constexpr std::array<std::string_view, 5> kQuotes{R"('\'')", R"('"'"')", R"(\")", R"(")", "'"};

bool is_letter_or_digit(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }
bool is_name_letter(char letter) { return is_letter_or_digit(letter) || letter == '_' || letter == '-'; }

/// The quote that `text` starts with, however it is escaped; or nothing.
std::string_view leading_quote(std::string_view text) {
  for (const std::string_view quote : kQuotes) {
    if (text.starts_with(quote)) return quote;
  }
  return {};
}

std::string_view up_to_closing(std::string_view text, std::string_view quote) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view found = leading_quote(text.substr(at));
    if (found == quote) return text.substr(0, at);
    if (!found.empty()) at += found.size() - 1;
  }
  return text;
}

/// The word of shell that `text` starts with, without its quotes.
std::string_view leading_value(std::string_view text) {
  if (text.starts_with("$'")) text.remove_prefix(1);
  if (const std::string_view quote = leading_quote(text); !quote.empty()) {
    text.remove_prefix(quote.size());
    // Then the quote closed an outer string, and the value is empty.
    return text.starts_with(' ') ? std::string_view() : up_to_closing(text, quote);
  }
  std::size_t end = 0;
  while (end < text.size() && std::string_view(" \t\r\n;&|<>)").find(text[end]) == kNowhere &&
         leading_quote(text.substr(end)).empty())
    end += text[end] == '\\' ? 2 : 1;
  return text.substr(0, end);
}

std::string_view after_spaces(std::string_view text) {
  while (text.starts_with(' ') || text.starts_with('\t') || text.starts_with("\\\n"))
    text.remove_prefix(text.starts_with('\\') ? 2 : 1);
  return text;
}

/// A name, with the text on each side of it.
struct NameInText {
  std::string_view before, name, after;
  /// The command's last word so far that has its own way to take a secret: see `program_with_secrets`.
  std::string_view program;

  /// The text from that letter of the name on.
  [[nodiscard]] std::string_view from(std::size_t letter) const {
    return {name.data() + letter, name.size() - letter + after.size()};
  }

  /// The quote that opens right before the name, or nothing.
  [[nodiscard]] std::string_view opening_quote() const {
    for (const std::string_view quote : kQuotes) {
      if (before.ends_with(quote)) return quote;
    }
    return {};
  }
};

std::string_view if_secret(Secrecy secrecy, std::string_view value) {
  return is_secret_value(secrecy, value) ? value : std::string_view();
}

/// NAME=VALUE, --flag=VALUE, and a parameter in a URL.
std::string_view assigned_secret(const NameInText& at) {
  Secrecy secrecy = secrecy_of(at.name);
  if (secrecy == Secrecy::none) return {};
  if (secrecy == Secrecy::possible && (at.before.ends_with('?') || at.before.ends_with('&')))
    secrecy = Secrecy::certain;
  const std::string_view rest = at.after.substr(1);
  const std::string_view quote = at.opening_quote();
  const std::string_view flag = trim(at.before.substr(0, at.before.size() - quote.size()));
  // In 'TOKEN=a b', b is a program, unless the whole is known to be one assignment.
  const bool is_one_word = at.name.starts_with('-') || at.program == "env" || flag.ends_with("env") ||
                           flag.ends_with("--set") || flag.ends_with("--param") || flag.ends_with(" -e") ||
                           flag.ends_with("export");
  if (at.before.ends_with("'--env=")) return if_secret(secrecy, up_to_closing(rest, "'"));
  return if_secret(secrecy, !quote.empty() && is_one_word ? up_to_closing(rest, quote) : leading_value(rest));
}

/// --flag VALUE
std::string_view secret_after_flag(const NameInText& at) {
  const std::string_view value = leading_value(after_spaces(at.after));
  // A message may speak of a flag.
  for (const std::string_view word : {"or", "and", "is", "to", "needs", "requires", "excludes", "takes"}) {
    if (value == word) return {};
  }
  return value.starts_with('-') ? std::string_view() : if_secret(secrecy_of(at.name), value);
}

/// Name: VALUE. A message such as "unexpected token: x" has this form too.
std::string_view header_secret(const NameInText& at) {
  const Secrecy secrecy = secrecy_of(at.name);
  if (secrecy == Secrecy::none || at.name.starts_with('-')) return {};
  const std::string_view rest = after_spaces(at.after.substr(1));
  const std::string name = to_lower(at.name);
  const std::string_view quote = at.opening_quote();
  if (quote.empty() && !name.starts_with("x-") && !name.ends_with("authorization") && name != "cookie")
    return if_secret(Secrecy::possible, leading_value(rest));
  std::string_view value = rest.substr(0, rest.find_first_of("\r\n"));
  if (!quote.empty()) value = up_to_closing(value, quote);
  for (const std::string_view scheme : {"Bearer ", "bearer ", "Basic ", "Token ", "token "}) {
    if (value.starts_with(scheme)) value.remove_prefix(scheme.size());
  }
  return if_secret(secrecy, quote.empty() && name != "cookie" ? leading_value(value) : value);
}

/// "name": "VALUE", as in JSON, and name = "VALUE", as in TOML or Python.
std::string_view quoted_secret(const NameInText& at) {
  std::string_view rest = after_spaces(at.after.substr(leading_quote(at.after).size()));
  if (!rest.starts_with(':') && !rest.starts_with('=')) return {};
  rest = after_spaces(rest.substr(1));
  return leading_quote(rest).empty() ? std::string_view()
                                     : if_secret(secrecy_of(at.name), leading_value(rest));
}

/// What follows its colon is no port, so the slash after it belongs to a password, as in Base64.
bool ends_within_a_password(std::string_view authority) {
  const std::size_t colon = authority.find(':');
  return colon != kNowhere && authority.find_first_of("[{$") == kNowhere &&
         authority.find_first_not_of("0123456789", colon + 1) != kNowhere;
}

/// scheme://USER:PASSWORD@host. Over HTTP, a user alone is usually a token.
std::string_view url_credentials(const NameInText& at) {
  std::string_view rest = at.after.substr(std::string_view("://").size());
  rest = rest.substr(0, rest.find_first_of(" \t\r\n\"'"));
  const std::string_view authority = rest.substr(0, rest.find('/'));
  std::size_t end = authority.rfind('@');
  if (end == kNowhere && ends_within_a_password(authority)) end = rest.find('@');
  if (end == kNowhere) return {};
  const std::string_view credentials = rest.substr(0, end);
  const std::size_t colon = credentials.find(':');
  if (colon == kNowhere && !at.name.starts_with("http")) return {};
  const bool is_reference = credentials.substr(colon + 1).starts_with('$') &&
                            !is_secret_value(Secrecy::certain, credentials.substr(colon + 1));
  return is_reference ? std::string_view() : credentials;
}

/// Whoever has a chat's webhook can post to it.
std::string_view webhook_path(const NameInText& at) {
  for (const std::string_view site : {"://hooks.slack.com/", "://discord.com/api/webhooks/"}) {
    if (at.after.starts_with(site)) return leading_value(at.after.substr(site.size()));
  }
  return {};
}

/// Empty unless the name is such a program, or the `login` of one.
std::string_view program_with_secrets(const NameInText& at) {
  for (const std::string_view program : {"curl", "env", "sshpass", "mysql", "mysqldump", "mariadb"}) {
    if (at.name == program && at.after.starts_with(' ') && !at.before.ends_with('.')) return program;
  }
  for (const std::string_view program : {"docker", "podman", "wandb"}) {
    if (at.name == program && at.after.starts_with(" login ")) return program;
  }
  return {};
}

/// -fVALUE, -f VALUE, --flag=VALUE or --flag VALUE
std::string_view value_of_flag(const NameInText& at, std::string_view flag) {
  if (flag.starts_with("--") ? at.name != flag : !at.name.starts_with(flag)) return {};
  const std::string_view rest = at.from(flag.size());
  return leading_value(rest.starts_with('=') ? rest.substr(1) : after_spaces(rest));
}

/// What only the program tells to be a secret.
std::string_view secret_of_program(const NameInText& at) {
  if (at.program.empty() || at.program == "env") return {};
  if (at.program == "wandb") return if_secret(Secrecy::possible, at.name);
  if (at.program == "curl") {
    const std::string_view user = value_of_flag(at, at.name.starts_with("--") ? "--user" : "-u");
    const std::size_t colon = user.find(':');
    return colon == kNowhere ? std::string_view() : if_secret(Secrecy::certain, user.substr(colon + 1));
  }
  // A later -p is the port of ssh; and mysql takes the word after a lone -p for a database.
  if (at.program == "sshpass" && !trim(at.before).ends_with("sshpass")) return {};
  if (at.program.starts_with('m') && at.name == "-p" && at.after.starts_with(' ')) return {};
  return if_secret(Secrecy::certain, value_of_flag(at, "-p"));
}

/// A JSON Web Token is three parts with dots between, of which the first starts with an encoded `{"`.
std::string_view web_token(const NameInText& at) {
  if (!at.name.starts_with("eyJ") || !at.after.starts_with(".ey")) return {};
  const std::string_view rest = at.from(0);
  const auto is_part = [](char letter) { return is_name_letter(letter) || letter == '.'; };
  return {rest.begin(), std::ranges::find_if_not(rest, is_part)};
}

std::string_view secret_at(const NameInText& at) {
  if (has_token_prefix(at.name)) return at.name;
  for (const auto find : {web_token, webhook_path, secret_of_program}) {
    if (const std::string_view secret = find(at); !secret.empty()) return secret;
  }
  if (at.after.starts_with("://")) return url_credentials(at);
  if (at.after.starts_with('=')) return assigned_secret(at);
  if (at.after.starts_with(':')) return header_secret(at);
  if (at.after.starts_with(' ') || at.after.starts_with('\t')) {
    if (at.name.starts_with('-')) return secret_after_flag(at);
    if (at.name == "Bearer") return if_secret(Secrecy::possible, leading_value(after_spaces(at.after)));
  }
  return quoted_secret(at);
}

/// Parts of `text`, in their order.
std::vector<std::string_view> named_secrets(std::string_view text) {
  std::vector<std::string_view> secrets;
  std::string_view program;
  for (std::size_t start = 0; start < text.size();) {
    std::size_t end = start;
    while (end < text.size() && is_name_letter(text[end])) ++end;
    if (end == start) {
      const bool ends_line = text[start] == '\n' && !text.substr(0, start).ends_with('\\');
      if (ends_line || text[start] == ';' || text[start] == '|' || text.substr(start).starts_with("&&"))
        program = {};
      ++start;
      continue;
    }
    const NameInText at{text.substr(0, start), text.substr(start, end - start), text.substr(end), program};
    if (const std::string_view next = program_with_secrets(at); !next.empty()) program = next;
    const std::string_view secret = secret_at(at);
    start = secret.empty() ? end : static_cast<std::size_t>(secret.data() - text.data()) + secret.size();
    if (!secret.empty()) secrets.push_back(secret);
  }
  return secrets;
}

/// The longest first, since one may hold another.
struct LongerFirst {
  bool operator()(const std::string& first, const std::string& second) const {
    return first.size() != second.size() ? first.size() > second.size() : first < second;
  }
};

std::set<std::string, LongerFirst>& remembered_secrets() {
  static std::set<std::string, LongerFirst> secrets;
  return secrets;
}

void remember_value(std::string_view value) {
  // Shorter values are words such as "test", and hiding them everywhere would shred the text.
  constexpr std::size_t kShortest = 6;
  // Each one costs a search of every text.
  constexpr std::size_t kMostRemembered = 4096;
  const auto add = [](std::string_view piece) {
    if (piece.size() >= kShortest && remembered_secrets().size() < kMostRemembered &&
        std::string_view(kHidden).find(piece) == kNowhere)
      remembered_secrets().emplace(piece);
  };
  add(value);
  // A sweep's values, a key's lines, and the password of USER:PASSWORD.
  for (const char separator : {',', '\n'}) std::ranges::for_each(split(value, separator), add);
  add(value.substr(value.find(':') + 1));
}

void hide_remembered(std::string& text, const std::string& secret) {
  for (std::size_t at = text.find(secret); at != kNowhere; at = text.find(secret, at + 1)) {
    const std::size_t end = at + secret.size();
    const bool is_within_a_word =
        (at > 0 && is_letter_or_digit(text[at - 1])) || (end < text.size() && is_letter_or_digit(text[end]));
    if (is_within_a_word && !looks_generated(secret)) continue;
    text.replace(at, secret.size(), kHidden);
    at += std::string_view(kHidden).size() - 1;
  }
}

/// Where the value starts, if it is a secret.
std::optional<std::size_t> start_of_secret_value(std::string_view variable) {
  const std::size_t sign = variable.find('=');
  if (sign == kNowhere || !is_secret_value(secrecy_of(variable.substr(0, sign)), variable.substr(sign + 1)))
    return std::nullopt;
  return sign + 1;
}

}  // namespace

std::string hide_secrets(std::string_view text) {
  std::string shown;
  std::size_t copied = 0;
  for (const std::string_view secret : named_secrets(text)) {
    const auto start = static_cast<std::size_t>(secret.data() - text.data());
    shown.append(text.substr(copied, start - copied)).append(kHidden);
    copied = start + secret.size();
  }
  shown.append(text.substr(copied));
  for (const std::string& secret : remembered_secrets()) hide_remembered(shown, secret);
  return shown;
}

std::string hide_secrets_in_variable(std::string_view variable) {
  const std::optional<std::size_t> start = start_of_secret_value(variable);
  return start ? std::string(variable.substr(0, *start)) + kHidden : hide_secrets(variable);
}

void remember_secrets(std::string_view text) { std::ranges::for_each(named_secrets(text), remember_value); }

void remember_secrets_in_variable(std::string_view variable) {
  if (const std::optional<std::size_t> start = start_of_secret_value(variable))
    remember_value(variable.substr(*start));
  remember_secrets(variable);
}

}  // namespace fullwarp
