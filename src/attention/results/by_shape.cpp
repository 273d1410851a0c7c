#include "attention/results/by_shape.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "attention/results/feature_words.hpp"

namespace fullwarp::attn {

namespace {

/// A word for each part of a shape, always in the same places; empty where it goes without saying.
std::vector<std::string> words_for(const records::Shape& s) {
  const auto count = [](const char* name, const records::Count& value, bool shown = true) {
    return value && shown ? fmt::format("{}={}", name, *value) : "";
  };
  const bool usual_scale = !s.scale || !s.dim || std::abs(*s.scale * std::sqrt(*s.dim) - 1) < 1e-6;
  const std::string mask = s.causal ? "causal " + *s.causal : "";
  std::vector<std::string> words{count("B", s.batch),
                                 count("H", s.heads),
                                 count("Hkv", s.kv_heads, s.kv_heads != s.heads),
                                 count("N", s.queries),
                                 count("Nk", s.keys, s.keys != s.queries),
                                 count("D", s.dim),
                                 s.dtype.value_or(""),
                                 s.causal == "none" ? "unmasked" : mask,
                                 s.layout == "bhnd" ? "" : s.layout.value_or(""),
                                 usual_scale ? "" : fmt::format("scale={:g}", s.scale.value_or(0))};
  std::ranges::move(feature_words(s), std::back_inserter(words));
  return words;
}

/// The title names the passes. A shape's label does so only if the run has both.
void label_passes(AttentionResults& results) {
  const auto pass_of = [](const ShapeResult& result) {
    return result.shape.pass.value_or(records::pass::kForward);
  };
  results.passes = pass_of(results.shapes.front());
  if (std::ranges::all_of(results.shapes,
                          [&](const auto& result) { return pass_of(result) == results.passes; }))
    return;
  results.passes = "forward and backward";
  for (ShapeResult& result : results.shapes) result.label += " " + pass_of(result);
}

void label_shapes(AttentionResults& results) {
  constexpr std::size_t kQueriesWord = 3;
  std::vector<std::vector<std::string>> words;
  words.reserve(results.shapes.size());
  for (const ShapeResult& result : results.shapes) words.push_back(words_for(result.shape));
  const auto append = [](std::string& label, const std::string& word) {
    if (!word.empty()) label += label.empty() ? word : " " + word;
  };
  for (std::size_t place = 0; place < words.front().size(); ++place) {
    const auto agrees = [&](const auto& other) { return other[place] == words.front()[place]; };
    if (place != kQueriesWord && std::ranges::all_of(words, agrees)) {
      append(results.shared_label, words.front()[place]);
      continue;
    }
    for (std::size_t i = 0; i < words.size(); ++i) append(results.shapes[i].label, words[i][place]);
  }
}

void add_measurement(AttentionResults& results, records::Measurement measurement) {
  auto& shapes = results.shapes;
  // A length that is given twice is measured twice, and shown twice.
  if (shapes.empty() || shapes.back().shape != measurement.shape ||
      shapes.back().find(measurement.backend) != nullptr) {
    shapes.push_back({.shape = measurement.shape});
  }
  if (std::ranges::find(results.backend_names, measurement.backend) == results.backend_names.end()) {
    results.backend_names.push_back(measurement.backend);
  }
  shapes.back().backends.push_back({std::move(measurement), std::nullopt});
}

void add_check(AttentionResults& results, const records::OutputCheck& check) {
  for (ShapeResult& shape : std::views::reverse(results.shapes)) {
    if (shape.shape != check.shape) continue;
    for (BackendResult& result : shape.backends) {
      if (result.measurement.backend != check.backend) continue;
      result.check = check;
      return;
    }
  }
}

}  // namespace

const BackendResult* ShapeResult::find(const std::string& backend) const {
  const auto found = std::ranges::find_if(
      backends, [&](const auto& result) { return result.measurement.backend == backend; });
  return found == backends.end() ? nullptr : &*found;
}

AttentionResults gather_attention(const Run& run) {
  AttentionResults results;
  for (std::size_t i = 0; i < run.records.size(); ++i) {
    const std::string& kind = run.records.kind_at(i);
    if (kind == records::Measurement::kKind)
      add_measurement(results, run.records[i].as<records::Measurement>());
    if (kind == records::OutputCheck::kKind) add_check(results, run.records[i].as<records::OutputCheck>());
    if (kind == records::Case::kKind) {
      const auto failed = run.records[i].as<records::Case>();
      results.shapes.push_back({.shape = failed.shape, .failed_to_start = failed});
    }
  }
  if (results.shapes.empty()) return results;
  label_shapes(results);
  label_passes(results);
  return results;
}

}  // namespace fullwarp::attn
