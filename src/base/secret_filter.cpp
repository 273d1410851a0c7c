#include "base/secret_filter.hpp"

#include "base/secrets.hpp"
#include "base/text.hpp"

namespace fullwarp {

void SecretFilter::add_name(const std::string& name) {
  if (const std::string shown = hide_secrets(name); shown != name && !shown_names_.contains(name))
    shown_names_[name] = unique_name(shown, taken_names_);
}

Record SecretFilter::hide(Record record) {
  record.edit_texts([&](std::string_view key, std::string& text) {
    // Our own words, which programs match, even if one of them is also someone's password.
    if (key == "kind" || key == "status" || key == "result" || key == "id" || key == "policy") return;
    // Paths that we chose, and that a resumed batch opens again.
    if (key == "log" || key == "results") return;
    std::string shown = key == "environment" ? hide_secrets_in_variable(text) : hide_secrets(text);
    if (shown == text) return;
    if (key == "name") add_name(text);
    const auto name = key == "command" ? shown_names_.end() : shown_names_.find(text);
    text = name == shown_names_.end() ? std::move(shown) : name->second;
  });
  return record;
}

}  // namespace fullwarp
