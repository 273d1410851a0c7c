#include "base/secret_filter.hpp"

#include <algorithm>

#include "base/secrets.hpp"
#include "base/text.hpp"

namespace fullwarp {

SecretFilter::SecretFilter(const std::vector<Record>& run) {
  std::vector<Record> variants;
  std::ranges::copy_if(run, std::back_inserter(variants),
                       [](const Record& record) { return record.kind() == "variant"; });
  if (variants.empty()) return;
  const auto remember = [](std::string_view key, const std::string& text) {
    if (key == "environment") remember_secrets_in_variable(text);
    if (key == "command") remember_secrets(text);
  };
  Record(run.front()).edit_texts(remember);
  for (Record& variant : variants) variant.edit_texts(remember);
  // Their samples come in a random order, which must not decide who gets which name.
  for (Record& variant : variants) variant = hide(std::move(variant));
}

Record SecretFilter::hide(Record record) {
  record.edit_texts([&](std::string_view key, std::string& text) {
    // Our own words, which programs match, even if one of them is also someone's password.
    if (key == "kind" || key == "status" || key == "result" || key == "id" || key == "policy") return;
    // Paths that we chose, and that a resumed batch opens again.
    if (key == "log" || key == "results") return;
    std::string shown = key == "environment" ? hide_secrets_in_variable(text) : hide_secrets(text);
    if (shown != text && (key == "name" || key == "variant" || key == "a" || key == "b")) {
      const auto [entry, is_new] = shown_names_.try_emplace(text);
      if (is_new) entry->second = unique_name(shown, taken_names_);
      shown = entry->second;
    }
    text = std::move(shown);
  });
  return record;
}

}  // namespace fullwarp
