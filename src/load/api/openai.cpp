#include "load/api/openai.hpp"

#include <algorithm>
#include <array>

#include "core/json.hpp"
#include "core/names.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp::load {
namespace {

using Body = nlohmann::ordered_json;

constexpr auto kEndpointPaths = std::to_array<Named<Endpoint>>({{"/chat/completions", Endpoint::chat},
                                                                {"/completions", Endpoint::completions},
                                                                {"/embeddings", Endpoint::embeddings}});

/// The first text after the system prompt, which real users share too. Null if there is none.
Body* first_own_text(Body& messages) {
  for (Body& message : messages) {
    const auto content = message.find("content");
    const auto role = message.find("role");
    if (content == message.end() || (role != message.end() && (*role == "system" || *role == "developer")))
      continue;
    if (content->is_string()) return &*content;
    for (Body& part : *content) {
      if (part.contains("text") && part["text"].is_string()) return &part["text"];
    }
  }
  return nullptr;
}

}  // namespace

OpenAi::OpenAi(std::string_view url_path, OpenAiOptions options)
    : options_(std::move(options)), endpoint_(options_.endpoint.value_or(Endpoint::chat)) {
  while (url_path.ends_with('/')) url_path.remove_suffix(1);
  const auto* named =
      std::ranges::find_if(kEndpointPaths, [&](const auto& entry) { return url_path.ends_with(entry.name); });
  if (named != kEndpointPaths.end()) {
    if (options_.endpoint && options_.endpoint != named->value)
      throw InvalidInput("the URL and --endpoint name different endpoints");
    endpoint_ = named->value;
    base_ = url_path.substr(0, url_path.size() - named->name.size());
  } else {
    base_ = std::string(url_path) + (url_path.find("/v1") == std::string_view::npos ? "/v1" : "");
  }
  if (endpoint_ == Endpoint::embeddings && options_.max_tokens)
    throw InvalidInput("--max-tokens is not for embeddings");
}

std::vector<std::string> OpenAi::read_models(std::string_view reply) {
  std::vector<std::string> models;
  try {
    const auto all = nlohmann::json::parse(reply);
    for (const auto& model : all.at("data")) models.push_back(model.at("id"));
  } catch (const nlohmann::json::exception&) {
    return {};
  }
  return models;
}

Message OpenAi::empty_request() const {
  return {"POST", base_ + name_in(kEndpointPaths, endpoint_), {{"Content-Type", "application/json"}}};
}

Message OpenAi::request(const std::optional<std::string>& model, const Prompt& prompt) const {
  if (prompt.messages && endpoint_ != Endpoint::chat)
    throw InvalidInput("`messages` are for the chat endpoint");
  const char* key = endpoint_ == Endpoint::completions ? "prompt" : "input";
  Body body = Body::object();
  if (model) body["model"] = *model;
  if (endpoint_ == Endpoint::chat) {
    key = "messages";
    body[key] = prompt.messages ? Body::parse(*prompt.messages)
                                : Body::array({{{"role", "user"}, {"content", prompt.text}}});
  } else {
    body[key] = prompt.text;
  }
  if (endpoint_ != Endpoint::embeddings) {
    if (const auto limit = options_.max_tokens ? options_.max_tokens : prompt.max_tokens)
      body["max_tokens"] = *limit;
    body["stream"] = !options_.no_stream;
    if (!options_.no_stream) body["stream_options"] = {{"include_usage", true}};
  }
  for (const auto& [name, text] : options_.parameters) {
    if (name == key) throw InvalidInput("--param cannot replace the prompt");
    const Body value = Body::parse(text, nullptr, false);
    body[name] = value.is_discarded() ? Body(text) : value;
    if (value.is_null()) body.erase(name);
  }

  Message message = empty_request();
  message.body = dump_json(body);
  // The place for a tag is where the body first changes if the text is changed at its start.
  if (Body* text = endpoint_ == Endpoint::chat ? first_own_text(body[key]) : &body[key]) {
    *text = text->get_ref<const std::string&>().starts_with('a') ? "b" : "a";
    message.tag_at = static_cast<std::size_t>(std::ranges::mismatch(message.body, dump_json(body)).in1 -
                                              message.body.begin());
  }
  return message;
}

}  // namespace fullwarp::load
