#include "attention/command/attention_flags.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "attention/sweep/backend.hpp"
#include "attention/validate.hpp"
#include "base/text.hpp"
#include "tensor/dtype.hpp"

namespace fullwarp::attn {

using namespace command;

namespace {

constexpr std::int64_t kMostCalls = 1'000'000;

std::int64_t parse_length(const std::string& text) {
  // "1,024" would otherwise be the lengths 1 and 24.
  if (text.size() > 1 && text.starts_with('0')) {
    throw InvalidInput(
        fmt::format("{} starts with a zero. Commas separate lengths: write 1024, not 1,024", quote(text)));
  }
  return Flags::count_within(text, 1, kLargestExtent);
}

float parse_scale(const std::string& text) {
  float scale = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), scale);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw InvalidInput(fmt::format("{} is not a number. Write it like 0.125", quote(text)));
  }
  check_scale(scale);
  return scale;
}

void declare_shape(AttentionFlags& to, Flags& flags) {
  constexpr std::int64_t kMost = kLargestExtent;
  flags.group("Shape");
  flags.list("--seq", "N,...", "Query lengths (default: 512,1024,2048)",
             [&](const std::string& text) { to.lengths.push_back(parse_length(text)); });
  flags.count("--kv-seq", "Key length (default: the query length)", 1, kMost, to.keys);
  flags.count("--batch", "Batch size (default: 1)", 1, kMost, to.batch);
  flags.count("--heads", "Query heads (default: 8)", 1, kMost, to.heads);
  flags.count("--kv-heads", "Key and value heads (default: as many)", 1, kMost, to.kv_heads);
  flags.count("--dim", "Head size (default: 64)", 1, kMost, to.dim);
  flags.option("--dtype", "fp16|bf16|fp32", "The format (default: fp16)",
               [&](const std::string& text) { to.dtype = parse_dtype(text); });
  flags.option("--causal", "top-left|bottom-right|none",
               "The mask (default: top-left; bottom-right with more keys than queries, none with fewer)",
               [&](const std::string& text) { to.causal = parse_causal(text); });
  flags.option("--layout", "bhnd|bnhd", "The axes in memory (default: bhnd)",
               [&](const std::string& text) { to.like.layout = parse_layout(text); });
  flags.option("--scale", "X", "The factor on the scores (default: 1/sqrt(D))",
               [&](const std::string& text) { to.like.scale = parse_scale(text); });
  flags.option("--suite", "small|grid|decode", "Fixed shapes, and our ratio to the fastest peer",
               [&](const std::string& text) {
                 static_cast<void>(suite_cases(text));
                 to.suite = text;
               });
  flags.path("--input", "FILE", "Your own tensors: q, k and v as B,H,N,D, in a .safetensors file", to.input);
  flags.path("--output", "FILE", "Write flash's result for --input, as tensor o of a .safetensors file",
             to.output);
}

void declare_protocol(AttentionFlags& to, Flags& flags) {
  flags.group("Timing (what is not fixed here, the timer chooses)");
  flags.count("--warmup", "Calls before timing", 0, kMostCalls, to.protocol.warmup);
  flags.count("--repeats", "Calls in an interval", 1, kMostCalls, to.protocol.repeats);
  flags.count("--intervals", "Intervals to time", 1, kMostCalls, to.protocol.intervals);
  flags.count("--seed", "Seed of the random inputs (default: 1234)", 0, INT64_MAX, to.seed);
  flags.option("--cache", "warm|cold", "A cold one is emptied before each call (default: warm)",
               [&](const std::string& text) { to.protocol.cache = measure::parse_cache(text); });
  flags.option("--max-time", "T", "The most to sample each back end on each shape (default: 1s)",
               [&](const std::string& text) { to.protocol.max_time = parse_duration(text); });
}

}  // namespace

void AttentionFlags::declare(Flags& flags) {
  flags.list("--backends", "math|flash|flash-mma|" + fmt::format("{}", fmt::join(kPeerNames, "|")),
             "Those to time, with commas between them (default: math,flash)",
             [this](const std::string& text) { backends.push_back(parse_backend_name(text)); });
  flags.toggle("--torch", "Add PyTorch's back ends: torch-math, -flash, -efficient and -cudnn", torch);
  measure.declare(flags);
  declare_shape(*this, flags);
  declare_protocol(*this, flags);
  flags.excludes("--suite",
                 {"--seq", "--kv-seq", "--batch", "--heads", "--kv-heads", "--dim", "--causal", "--input"});
  flags.excludes("--input", {"--seq", "--kv-seq", "--batch", "--heads", "--kv-heads", "--dim"});
}

Sweep AttentionFlags::sweep() const {
  Sweep sweep{
      .options = {.threads = measure.threads.value_or(0), .protocol = protocol, .rank = suite.has_value()},
      .backends = backend_names()};
  if (seed) sweep.options.seed = *seed;
  if (input) sweep.inputs = read_inputs(*input, dtype);
  sweep.cases = sweep.inputs ? std::vector{with_mask(case_of(*sweep.inputs, like))} : cases();
  sweep.options.device = measure::choose_device(measure.device);
  return sweep;
}

std::vector<Case> AttentionFlags::cases() const {
  Case shape = like;
  shape.dtype = dtype.value_or(shape.dtype);
  if (suite) return suite_cases(*suite, shape);

  shape.batch = batch.value_or(shape.batch);
  shape.heads = heads.value_or(shape.heads);
  shape.kv_heads = kv_heads.value_or(shape.heads);
  shape.dim = dim.value_or(shape.dim);
  std::vector<Case> all;
  for (const std::int64_t length : lengths.empty() ? std::vector<std::int64_t>{512, 1024, 2048} : lengths) {
    shape.queries = length;
    shape.keys = keys.value_or(length);
    check_shapes(shape.query_shape(), shape.key_shape(), shape.key_shape());
    all.push_back(with_mask(shape));
  }
  return all;
}

Case AttentionFlags::with_mask(Case shape) const {
  shape.causal = causal.value_or(default_mask(shape.queries, shape.keys));
  return shape;
}

std::vector<std::string> AttentionFlags::backend_names() const {
  std::vector<std::string> names;
  const auto add = [&](std::string_view name) {
    if (std::ranges::find(names, name) == names.end()) names.emplace_back(name);
  };
  for (const std::string& name : backends.empty() ? std::vector<std::string>{"math", "flash"} : backends)
    add(name);
  if (torch && std::ranges::none_of(names, is_peer)) std::ranges::for_each(kPeerNames, add);
  return names;
}

}  // namespace fullwarp::attn
