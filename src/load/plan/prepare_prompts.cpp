#include <fmt/core.h>

#include <set>

#include "base/files.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "fullwarp/core/error.hpp"
#include "load/plan/payload_builder.hpp"
#include "load/plan/server_errors.hpp"

namespace fullwarp::load {
namespace {

void choose_model(PayloadBuilder& builder, const OpenAi& api) {
  PreparedLoad& prepared = builder.prepared();
  const Fetched fetched = builder.ask(api.models_request());
  std::vector<std::string> models = OpenAi::read_models(fetched.body);
  if (models.size() == 1) {
    prepared.spec.model = models.front();
  } else if (const auto cause = explain_server_error(fetched.failure, prepared.spec.url)) {
    prepared.warnings.push_back(*cause + ". Its model is unknown, so the requests name none");
  } else if (fetched.failure) {
    prepared.warnings.push_back(
        fmt::format("the server has no list of models at {} ({}), so the requests name none. Check the URL's "
                    "path and --api, or give --model",
                    api.models_request().path, describe(*fetched.failure)));
  } else if (models.empty()) {
    prepared.warnings.emplace_back(
        "the server lists no model, so the requests name none. Load one, or give --model");
  } else {
    const std::size_t count = models.size();
    models.resize(std::min<std::size_t>(count, 8));
    throw InvalidInput(fmt::format("the server has {} models, such as {}. Choose one with --model", count,
                                   join(models, ", ")));
  }
}

void require_model_of_bodies(const PreparedLoad& prepared) {
  for (const Payload& payload : prepared.payloads) {
    const std::optional<std::string> own = OpenAi::model_in(payload.body);
    if (own != prepared.spec.model)
      throw InvalidInput(
          fmt::format("--body is sent as it is, and names {}, so --model would have no effect. Leave it out, "
                      "or use --input",
                      own ? "the model " + quote(*own) : "no model"));
  }
}

std::string list_of_keys(const std::set<std::string>& keys) {
  std::vector<std::string> quoted;
  quoted.reserve(keys.size());
  for (const std::string& key : keys) quoted.push_back("`" + printable(key) + "`");
  return join(quoted, ", ");
}

void add_prompt_file(PayloadBuilder& builder, OpenAi& api, const std::string& path) {
  PreparedLoad& prepared = builder.prepared();
  Spec& spec = prepared.spec;
  const std::optional<std::string> given_model = spec.model;
  bool knows_model = spec.model.has_value();
  std::set<std::string> labels;
  std::set<std::optional<std::string>> models;
  std::size_t count = 0;
  bool has_room = true;
  parse_prompts(read_file(path, 2 * kGiB), printable(path), to_lower(path).ends_with(".txt"),
                [&](const Prompt& prompt) {
                  stop_if_interrupted();
                  api.use_endpoint_of(prompt);
                  if (!prompt.model && !std::exchange(knows_model, true)) choose_model(builder, api);
                  const std::optional<std::string>& model =
                      prompt.model && !given_model ? prompt.model : spec.model;
                  models.insert(model);
                  labels.insert(prompt.labels.begin(), prompt.labels.end());
                  has_room = has_room && builder.add(api.request(model, prompt));
                  ++count;
                });
  spec.model = models.size() == 1 ? *models.begin() : std::nullopt;
  builder.warn_of_budget(count);
  if (!labels.empty())
    prepared.warnings.push_back(fmt::format("these keys in {} describe a dataset's row, and are not sent: {}",
                                            path, list_of_keys(labels)));
  if (!api.replaced_fields().empty())
    prepared.warnings.push_back(
        fmt::format("the flags replace these fields in {}: {}", path, list_of_keys(api.replaced_fields())));
  prepared.description = "the prompts in " + path;
}

}  // namespace

void prepare_prompts(PayloadBuilder& builder) {
  PreparedLoad& prepared = builder.prepared();
  const Spec& spec = prepared.spec;
  OpenAi api(spec.url.path, spec.openai);
  if (!spec.model && !spec.body && !spec.input) choose_model(builder, api);
  if (spec.body) {
    builder.add_bodies(*spec.body, api.empty_request());
    if (spec.model) require_model_of_bodies(prepared);
  } else if (spec.input) {
    add_prompt_file(builder, api, *spec.input);
  } else if (spec.prompt) {
    builder.add(api.request(spec.model, {*spec.prompt}));
    prepared.description = "one prompt";
  } else {
    constexpr std::size_t kMadeUpPrompts = 16;
    const std::int64_t words = spec.prompt_words.value_or(64);
    std::mt19937_64 random(spec.seed);
    builder.add_each(kMadeUpPrompts,
                     [&](std::size_t) { return api.request(spec.model, random_prompt(words, random)); });
    prepared.description = fmt::format("made-up prompts of {} words", words);
  }
  if (!spec.body) prepared.description += " to " + api.empty_request().path;
  prepared.reply = api.endpoint() == Endpoint::embeddings ? ReplyKind::json : ReplyKind::completion;
}

}  // namespace fullwarp::load
