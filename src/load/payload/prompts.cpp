#include "load/payload/prompts.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error_context.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace fullwarp::load {
namespace {

Prompt prompt_from_json(std::string_view line) {
  if (line.starts_with('"')) {
    const auto text = nlohmann::json::parse(line, nullptr, false);
    if (!text.is_string()) throw InvalidInput("it is not valid JSON");
    return {text.get<std::string>()};
  }
  const auto object = parse_json_object<nlohmann::ordered_json>(line);
  const auto first_of = [&](std::initializer_list<const char*> keys) {
    const auto* key = std::ranges::find_if(
        keys, [&](const char* name) { return object.contains(name) && !object[name].is_null(); });
    return key == keys.end() ? object.end() : object.find(*key);
  };

  Prompt prompt;
  if (const auto limit = first_of({"max_tokens", "max_completion_tokens", "output_tokens"});
      limit != object.end()) {
    const double count = limit->is_number() ? limit->get<double>() : 0;
    if (count < 1 || count > 1e9 || count != std::trunc(count))
      throw InvalidInput(fmt::format("`{}` must be a whole number above zero", limit.key()));
    prompt.max_tokens = static_cast<std::int64_t>(count);
  }
  const auto found = first_of({"messages", "prompt", "text", "input"});
  if (found == object.end()) throw InvalidInput("it has none of `prompt`, `text`, `input` and `messages`");
  if (found.key() == "messages") {
    if (!found->is_array() || found->empty() ||
        !std::ranges::all_of(*found, [](const auto& message) { return message.is_object(); }))
      throw InvalidInput("`messages` must be a list of objects");
    prompt.messages = dump_json(*found);
  } else {
    if (!found->is_string()) throw InvalidInput(fmt::format("`{}` must be text", found.key()));
    prompt.text = found->get<std::string>();
  }
  return prompt;
}

Prompt prompt_or_hint(std::string_view line) {
  try {
    return prompt_from_json(line);
  } catch (const InvalidInput& error) {
    if (nlohmann::json::accept(line)) throw;
    std::string hint = pasting_hint(line);
    if (line.starts_with('[')) hint = ". Write one prompt on each line, with no list around them";
    if (hint.empty() && line.find_first_of("{\"/#") != 0)
      hint = ". For a plain prompt on each line, name the file .txt";
    throw InvalidInput(error.what() + hint);
  }
}

}  // namespace

void parse_prompts(std::string bytes, const std::string& source, bool is_plain,
                   const std::function<void(const Prompt&)>& take) {
  const std::string text = decode_text(std::move(bytes));
  std::size_t number = 0;
  bool has_any = false;
  for (std::string_view line : split(text, text.find('\n') == std::string::npos ? '\r' : '\n')) {
    ++number;
    if (line.ends_with('\r')) line.remove_suffix(1);
    // Joining files leaves each one's byte order mark at the start of a line.
    if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
    if (trim(line).empty()) continue;
    if (line.find('\0') != std::string_view::npos)
      throw InvalidInput(fmt::format("{}:{}: it is not text{}", source, number, pasting_hint(line)));
    with_context(fmt::format("{}:{}", source, number),
                 [&] { take(is_plain ? Prompt{std::string(line)} : prompt_or_hint(trim(line))); });
    has_any = true;
  }
  if (!has_any) throw InvalidInput(source + ": it holds no prompts");
}

Prompt random_prompt(std::int64_t words, std::mt19937_64& random) {
  static const std::vector<std::string_view> vocabulary = split(
      "time year people way day man thing world life hand part child eye place work week case point number "
      "group "
      "problem fact house water room mother area money story month book job word side kind head friend power "
      "hour game "
      "line end law car city name team idea body back face level office door health art war party result "
      "change morning reason road",
      ' ');
  Prompt prompt;
  for (std::int64_t i = 0; i < words; ++i) {
    if (i > 0) prompt.text += ' ';
    prompt.text += vocabulary[random() % vocabulary.size()];
  }
  return prompt;
}

}  // namespace fullwarp::load
