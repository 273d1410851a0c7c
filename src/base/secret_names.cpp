#include "base/secret_names.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>
#include <vector>

#include "base/text.hpp"

namespace fullwarp {
namespace {

using WordList = std::initializer_list<std::string_view>;

bool is_listed(std::string_view word, WordList list) { return std::ranges::find(list, word) != list.end(); }

bool ends_with_any(std::string_view word, WordList endings) {
  return std::ranges::any_of(endings, [&](std::string_view ending) { return word.ends_with(ending); });
}

bool has_any(std::string_view text, int (*is_of_class)(int)) {
  return std::ranges::any_of(text, [&](unsigned char letter) { return is_of_class(letter) != 0; });
}

/// HF_TOKEN_2, --hf-token and hfToken all give "hf" and "token".
std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words;
  unsigned char before = ' ';
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) {
      if (std::isalpha(before) == 0 || (std::islower(before) != 0 && std::isupper(letter) != 0))
        words.emplace_back();
      words.back() += static_cast<char>(std::tolower(letter));
    }
    before = letter;
  }
  return words;
}

Secrecy secrecy_of_key(std::string_view before, bool is_variable) {
  if (is_listed(before, {"sort", "cache", "public", "pub", "primary", "partition", "metric", "data", "text",
                         "label", "input", "output", "config", "model", "dataset", "seed", "rng", "prng"}))
    return Secrecy::none;
  const bool is_qualified =
      is_listed(before, {"api", "access", "private", "auth", "license", "account", "subscription", "master",
                         "encryption", "signing", "app", "client", "openai", "anthropic", "wandb", "hf"});
  return is_qualified || is_variable ? Secrecy::certain : Secrecy::possible;
}

/// Around language models, most tokens are pieces of text.
bool qualifies_a_text_token(std::string_view before) {
  return is_listed(before,
                   {"eos",   "bos", "eot",     "pad",   "unk",    "sep",         "cls",        "mask", "stop",
                    "start", "end", "special", "per",   "first",  "next",        "last",       "max",  "min",
                    "num",   "new", "image",   "input", "output", "placeholder", "initializer"});
}

}  // namespace

Secrecy secrecy_of(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  if (words.empty() || words.front() == "no") return Secrecy::none;
  const std::string& last = words.back();
  const std::string_view before = words.size() > 1 ? std::string_view(words[words.size() - 2]) : "";
  // Vault's SECRET_ID is itself the secret.
  if (last == "id" && before == "secret") return Secrecy::possible;
  // These say where a secret is, or what it is like.
  if (is_listed(last, {"file", "path", "dir", "env", "var", "name", "stdin", "id", "ids", "length", "type",
                       "url", "sock"}))
    return Secrecy::none;
  const bool is_variable = !name.starts_with('-') && !has_any(name, std::islower);
  const auto is_certain = [](const std::string& word) {
    return word == "secrets" || ends_with_any(word, {"secret", "password", "passwd", "passphrase", "apikey",
                                                     "accesskey", "secretkey", "authkey"});
  };
  if (std::ranges::any_of(words, is_certain)) return Secrecy::certain;
  if (last.ends_with("token")) return qualifies_a_text_token(before) ? Secrecy::none : Secrecy::certain;
  if (before == "token" && is_listed(last, {"prod", "production", "dev", "staging", "test"}))
    return Secrecy::certain;
  if (last == "key") return secrecy_of_key(before, is_variable);
  if (is_listed(last, {"auth", "authorization", "cookie", "credential", "credentials", "creds"}))
    return Secrecy::certain;
  if (is_listed(last, {"pass", "pwd", "pw", "pat", "sshpass", "bearer"}) && name != "PWD")
    return is_variable ? Secrecy::certain : Secrecy::possible;
  const std::string phrase = " " + join(words, " ");
  for (const char* certain : {" api key", " hf token", " access token", " auth token", " api token"}) {
    if (phrase.find(certain) != std::string::npos && phrase.find(" tokeni") == std::string::npos)
      return Secrecy::certain;
  }
  const auto is_possible = [](const std::string& word) {
    return is_listed(word, {"token", "key", "keys", "auth", "sig", "signature"});
  };
  return std::ranges::any_of(words, is_possible) ? Secrecy::possible : Secrecy::none;
}

bool looks_generated(std::string_view value) {
  constexpr std::size_t kShortestKey = 12;
  return value.size() >= kShortestKey && has_any(value, std::isdigit) && has_any(value, std::isalpha) &&
         value.find_first_of(" .") == std::string_view::npos;
}

bool is_secret_value(Secrecy secrecy, std::string_view value) {
  if (secrecy == Secrecy::none || value.empty()) return false;
  constexpr std::size_t kLongestCount = 3;
  const bool is_count =
      value.size() <= kLongestCount && value.find_first_not_of("0123456789") == std::string_view::npos;
  const bool is_switch =
      is_listed(to_lower(value), {"true", "false", "yes", "no", "on", "off", "none", "null"});
  const bool is_path = value.starts_with("./") || value.starts_with("../") || value.starts_with("~/") ||
                       (value.starts_with('/') && value.find('.') != std::string_view::npos);
  const bool is_variable = value.size() > 1 && value.starts_with('$') && !has_any(value, std::islower) &&
                           std::isdigit(static_cast<unsigned char>(value[1])) == 0;
  const bool is_parameter =
      value.starts_with('{') && value.ends_with('}') && value.find(':') == std::string_view::npos;
  const bool is_reference = is_variable || is_parameter || value.starts_with("$(") ||
                            value.starts_with('`') ||
                            (value.starts_with("${") && value.find(":-") == std::string_view::npos);
  if (is_count || is_switch || is_path || is_reference) return false;
  return secrecy == Secrecy::certain || looks_generated(value);
}

bool has_token_prefix(std::string_view word) {
  constexpr std::size_t kShortestRun = 20;
  const WordList prefixes{"hf_",   "sk-",    "ghp_",  "gho_", "ghs_", "github_pat_", "glpat-",
                          "xoxb-", "nvapi-", "xoxp-", "gsk_", "r8_",  "AIza",        "wandb_v1_"};
  if (std::ranges::none_of(prefixes, [&](std::string_view prefix) { return word.starts_with(prefix); }))
    return false;
  // A name such as hf_hub_download_timeout has no long run of letters and digits.
  std::size_t run = 0;
  return std::ranges::any_of(word, [&](char letter) {
    run = letter == '_' || letter == '-' ? 0 : run + 1;
    return run == kShortestRun;
  });
}

}  // namespace fullwarp
