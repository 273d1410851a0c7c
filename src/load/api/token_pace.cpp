#include "load/api/token_pace.hpp"

#include <algorithm>

namespace fullwarp::load {
namespace {

/// A time per token counts as known only if its upper bound is within this factor of its lower bound.
constexpr double kWidestPaceRange = 1.1;

/// A count, in all and in what came after each choice's first delivery.
struct SplitCount {
  double all = 0, later = 0;

  void add(double count, bool is_later) {
    all += count;
    later += is_later ? count : 0;
  }
};

/// Sums over the choices. Times are in seconds.
struct StreamTotals {
  double choices = 0, end_tokens = 0, text_bytes = 0;
  /// From the send to the first delivery; from there to the last chunk of text; from the send to the end.
  double wait = 0, span = 0, whole = 0;
  double longest_gap = 0;
  SplitCount chunks, words, running;
  bool has_running_counts = true;
};

/// The last of the chunks that arrived together with the first. Their tokens cannot be timed.
std::size_t end_of_first_delivery(const std::vector<StreamedChoice::TokenChunk>& chunks) {
  const Nanos mean_gap = (chunks.back().time - chunks.front().time) / std::ssize(chunks);
  const Nanos together = std::min<Nanos>(mean_gap / 4, std::chrono::milliseconds(2));
  std::size_t last = 0;
  while (last + 1 < chunks.size() && chunks[last + 1].time - chunks[last].time <= together) ++last;
  return last;
}

void add_choice(const StreamedChoice& choice, Instant sent, StreamTotals& totals) {
  const std::vector<StreamedChoice::TokenChunk>& chunks = choice.chunks;
  totals.end_tokens += choice.hit_limit ? 0 : 1;
  totals.whole += to_seconds(choice.end - sent);
  if (chunks.empty()) return;
  const std::size_t first = end_of_first_delivery(chunks);
  ++totals.choices;
  totals.text_bytes += static_cast<double>(choice.text_bytes);
  totals.wait += to_seconds(chunks[first].time - sent);
  totals.span += to_seconds(chunks.back().time - chunks[first].time);
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    const std::uint32_t count_before = i == 0 ? 0 : chunks[i - 1].running_count;
    totals.has_running_counts =
        totals.has_running_counts && chunks[i].running_count >= std::max(count_before, 1U);
    totals.chunks.add(1, i > first);
    totals.words.add(chunks[i].words, i > first);
    totals.running.add(static_cast<double>(chunks[i].running_count) - count_before, i > first);
    if (i > 0)
      totals.longest_gap = std::max(totals.longest_gap, to_seconds(chunks[i].time - chunks[i - 1].time));
  }
}

/// Hidden reasoning comes before the answer, unless a pause inside the answer is the likelier place for it.
double tokens_to_explain(const StreamTotals& totals, double tokens, double hidden) {
  const bool may_be_inside = totals.longest_gap > totals.wait / totals.choices &&
                             totals.longest_gap > hidden * totals.span / tokens / 2;
  return may_be_inside || tokens - hidden < totals.chunks.all ? tokens : tokens - hidden;
}

TokenPace known_pace(double seconds) { return {.time = to_nanos(Seconds(seconds))}; }

/// The usage does not say how many of its tokens came before the first delivery, so this bounds the pace.
TokenPace pace_from_usage(const StreamTotals& totals, double all_tokens, double tokens) {
  const SplitCount& least = totals.words.all <= tokens ? totals.words : totals.chunks;
  if (least.all > tokens) {
    // A tool call's heading is a chunk, and may be no token.
    if (least.all > kWidestPaceRange * tokens + totals.choices) return {.unknown = UnknownPace::unmatched};
    return known_pace(totals.span / (least.later * tokens / least.all));
  }
  double slowest = totals.span / least.later;
  if (tokens - least.all <= totals.end_tokens) return known_pace(slowest);

  const double fastest = totals.span / (tokens - (least.all - least.later));
  // Every token was made between the send and the end. But with too little text for its tokens, the usage may
  // count some that were made beside the answer, as rejected drafts are.
  if (totals.text_bytes >= 2 * tokens) slowest = std::clamp(totals.whole / all_tokens, fastest, slowest);
  return slowest <= kWidestPaceRange * fastest ? known_pace(slowest)
                                               : TokenPace{.unknown = UnknownPace::unmatched};
}

}  // namespace

std::optional<std::int64_t> total_tokens(const StreamedReply& reply) {
  if (!reply.tokens || reply.choices.size() < 2) return reply.tokens;
  std::int64_t words = 0;
  std::int64_t chunks = 0;
  std::optional<std::int64_t> sum = 0;
  for (const auto& [index, choice] : reply.choices) {
    for (const StreamedChoice::TokenChunk& chunk : choice.chunks) words += chunk.words;
    chunks += std::ssize(choice.chunks);
    sum = sum && choice.usage_at_end ? std::optional(*sum + choice.usage_at_end.value_or(0)) : std::nullopt;
  }
  const auto covers = [&](std::int64_t seen) {
    return static_cast<double>(seen) <= kWidestPaceRange * static_cast<double>(reply.tokens.value_or(0));
  };
  if (sum && !covers(words)) return sum;
  return covers(chunks - std::ssize(reply.choices)) ? reply.tokens : std::nullopt;
}

TokenPace pace_of(const StreamedReply& reply) {
  if (!reply.tokens) return {.unknown = UnknownPace::no_usage};
  StreamTotals totals;
  for (const auto& [index, choice] : reply.choices) add_choice(choice, reply.sent, totals);
  const auto tokens = static_cast<double>(*reply.tokens);
  if (totals.chunks.all == totals.choices && tokens <= totals.choices + totals.end_tokens) return {};

  // A proxy that holds a stream back lets it go far faster than it was made.
  const bool was_held_back = totals.span < 1e-3 * totals.chunks.all && 20 * totals.span < totals.wait;
  if (totals.span == 0 || was_held_back) return {.unknown = UnknownPace::at_once};
  const bool counts_each_choice = totals.running.all <= tokens && totals.running.later > 0;
  if (totals.has_running_counts && counts_each_choice) return known_pace(totals.span / totals.running.later);
  return pace_from_usage(totals, tokens,
                         tokens_to_explain(totals, tokens, static_cast<double>(reply.hidden_tokens)));
}

}  // namespace fullwarp::load
