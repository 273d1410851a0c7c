#include <fmt/core.h>

#include "core/files.hpp"
#include "core/interrupt.hpp"
#include "core/text.hpp"
#include "fullwarp/core/error.hpp"
#include "load/plan/preparation.hpp"

namespace fullwarp::load {
namespace {

void choose_model(Preparation& preparation, const OpenAi& api) {
  Workload& workload = preparation.workload();
  const Fetched fetched = preparation.ask(api.models_request());
  std::vector<std::string> models = OpenAi::read_models(fetched.body);
  if (models.size() == 1) {
    workload.spec.model = models.front();
  } else if (models.empty()) {
    workload.warnings.push_back(
        fmt::format("the server lists no model{}, so the requests name none. Give --model",
                    fetched.fault ? " (" + describe(*fetched.fault) + ")" : ""));
  } else {
    const std::size_t count = models.size();
    models.resize(std::min<std::size_t>(count, 8));
    throw InvalidInput(fmt::format("the server has {} models, such as {}. Choose one with --model", count,
                                   join(models, ", ")));
  }
}

}  // namespace

void prepare_prompts(Preparation& preparation) {
  Workload& workload = preparation.workload();
  const Spec& spec = workload.spec;
  const OpenAi api(spec.url.path, spec.openai);
  workload.reply = api.endpoint() == Endpoint::embeddings ? ReplyKind::json : ReplyKind::completion;
  if (spec.body && std::exchange(workload.spec.model, std::nullopt))
    workload.warnings.emplace_back("--body is sent as it is, with its own model, so --model has no effect");
  if (spec.body) {
    preparation.add_bodies(*spec.body, api.empty_request());
    return;
  }
  // Before the server is asked anything, so that a wrong path is named first.
  std::string file = spec.input ? read_file(*spec.input, 2 * kGiB) : "";
  if (!spec.model) choose_model(preparation, api);

  if (spec.input) {
    std::size_t count = 0;
    bool has_room = true;
    parse_prompts(std::move(file), printable(*spec.input), to_lower(*spec.input).ends_with(".txt"),
                  [&](const Prompt& prompt) {
                    stop_if_interrupted();
                    has_room = has_room && preparation.add(api.request(spec.model, prompt));
                    ++count;
                  });
    preparation.warn_of_budget(count);
    workload.description = "the prompts in " + *spec.input;
  } else if (spec.prompt) {
    preparation.add(api.request(spec.model, {*spec.prompt}));
    workload.description = "one prompt";
  } else {
    constexpr std::size_t kMadeUpPrompts = 16;
    const std::int64_t words = spec.prompt_words.value_or(64);
    std::mt19937_64 random(spec.seed);
    preparation.add_each(kMadeUpPrompts,
                         [&](std::size_t) { return api.request(spec.model, random_prompt(words, random)); });
    workload.description = fmt::format("made-up prompts of {} words", words);
  }
  workload.description += " to " + api.empty_request().path;
}

}  // namespace fullwarp::load
