#include "attention/command/feature_flags.hpp"

#include <fmt/core.h>

#include <charconv>

#include "attention/validate.hpp"
#include "base/names.hpp"
#include "base/text.hpp"

namespace fullwarp::attn {

using namespace command;

namespace {

AttentionWindow parse_window(const std::string& text) {
  const std::vector<std::string_view> sides = split(text, ',');
  if (sides.size() != 2) {
    throw InvalidInput(fmt::format(
        "{} is not the keys to the left and to the right. Write it like 1024,0, with none for no limit",
        quote(text)));
  }
  const auto side = [](std::string_view keys) -> std::optional<std::int64_t> {
    // FlashAttention writes no limit as -1.
    if (same_name(keys, "none") || trim(keys) == "-1") return std::nullopt;
    if (keys.size() > 1 && keys.starts_with('0'))
      throw InvalidInput("a comma separates the two sides: write 1024,0, not 1,024");
    return Flags::count_within(trim(keys), 0, kLargestExtent);
  };
  return {side(sides[0]), side(sides[1])};
}

}  // namespace

std::int64_t parse_length(const std::string& text) {
  // "1,024" would otherwise be the lengths 1 and 24.
  if (text.size() > 1 && text.starts_with('0')) {
    throw InvalidInput(
        fmt::format("{} starts with a zero. Commas separate lengths: write 1024, not 1,024", quote(text)));
  }
  return Flags::count_within(text, 1, kLargestExtent);
}

float parse_float(const std::string& text, std::string_view example) {
  float value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    throw InvalidInput(fmt::format("{} is not a number. Write it like {}", quote(text), example));
  return value;
}

void FeatureFlags::declare(Flags& flags) {
  flags.group("Features");
  flags.toggle("--backward", "Time the backward pass instead of the forward pass", backward);
  flags.option("--window", "L,R", "The keys that a query sees to its left and right; none is no limit",
               [this](const std::string& text) { window = parse_window(text); });
  flags.option("--softcap", "C", "Turn each score s into C tanh(s / C)", [this](const std::string& text) {
    softcap = parse_float(text, "50");
    check_softcap(softcap);
  });
  flags.toggle("--sinks", "Give each head a sink: one more score, which has no value", sinks);
  flags.count("--value-dim", "Head size of the values (default: that of the keys)", 1, kLargestExtent,
              value_dim);
  flags.list("--packed", "N,...", "One batch of sequences of these lengths, end to end",
             [this](const std::string& text) { packed.push_back(parse_length(text)); });
  flags.list("--padded", "N,...",
             "One batch of sequences of these lengths, padded to the longest or to --seq",
             [this](const std::string& text) { padded.push_back(parse_length(text)); });
}

Case FeatureFlags::applied_to(Case shape) const {
  shape.pass = backward ? Pass::backward : Pass::forward;
  shape.window = window;
  shape.softcap = softcap;
  shape.sinks = sinks;
  shape.value_dim = value_dim;
  if (!packed.empty()) {
    shape.batching = Batching::packed;
    shape.lengths = packed;
    shape.batch = 1;
  } else if (!padded.empty()) {
    shape.batching = Batching::padded;
    shape.lengths = padded;
    shape.batch = std::ssize(padded);
  }
  return shape;
}

}  // namespace fullwarp::attn
