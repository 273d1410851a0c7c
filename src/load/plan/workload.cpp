#include "load/plan/workload.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "load/plan/preparation.hpp"

namespace fullwarp::load {
namespace {

/// The letters that change fastest come first, since a server caches by the start of a prompt.
Tag tag_for(std::uint64_t number) {
  Tag tag{};
  for (char& letter : tag) {
    letter = static_cast<char>('a' + number % 26);
    number /= 26;
  }
  tag.back() = ' ';
  return tag;
}

}  // namespace

void Workload::deal(Exchange& exchange) {
  const std::uint64_t number =
      taken++ * static_cast<std::uint64_t>(spec.share.count) + static_cast<std::uint64_t>(spec.share.index);
  exchange.payload = &payloads[number % payloads.size()];
  if (number >= first_tagged) exchange.tag = tag_for(tag_salt + number);
}

double Workload::mean_bytes() const {
  double sum = 0;
  for (const Payload& payload : payloads) sum += static_cast<double>(payload.size());
  return sum / static_cast<double>(payloads.size());
}

Workload prepare(Spec spec, bool in_steps, std::size_t shares, const Progress& progress) {
  const Instant start = Clock::now();
  Server server(spec.url, spec.tls);
  Workload workload{std::move(spec), std::move(server)};
  Preparation preparation(workload, shares, progress);
  switch (workload.spec.api) {
    case Api::http: prepare_http(preparation); break;
    case Api::openai: prepare_prompts(preparation); break;
    case Api::tfserving:
    case Api::kserve: prepare_tensors(preparation);
  }
  if (workload.spec.api == Api::openai && !workload.spec.body) {
    const bool is_made_up = !workload.spec.input && !workload.spec.prompt;
    if (in_steps) workload.first_tagged = workload.payloads.size();
    if (is_made_up || workload.spec.unique_prompts) workload.first_tagged = 0;
    workload.tag_salt = std::random_device()();
    const auto untagged =
        std::ranges::count_if(workload.payloads, [](const Payload& payload) { return !payload.tag_at; });
    if (untagged > 0 && (in_steps || workload.spec.unique_prompts)) {
      workload.warnings.push_back(
          fmt::format("{} of the prompts had no text after the system prompt to tag, so a cache may answer "
                      "repeats",
                      untagged));
    }
  }
  workload.prepare_time = Clock::now() - start;
  return workload;
}

}  // namespace fullwarp::load
