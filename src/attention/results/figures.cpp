#include "attention/results/results.hpp"

#include <fmt/core.h>
#include <set>

#include "attention/results/feature_words.hpp"
#include "attention/results/records.hpp"

namespace fullwarp::attn {

using namespace measure;

namespace {

/// The defaults are left out, so that the name stays short.
std::string name_at(std::string name, const records::Shape& shape) {
  const auto add = [&](const char* label, const records::Count& count, const records::Count& usual = {}) {
    if (count && count != usual) name += fmt::format(" {}={}", label, *count);
  };
  add("N", shape.queries);
  add("Nk", shape.keys, shape.queries);
  add("B", shape.batch);
  add("H", shape.heads);
  add("Hkv", shape.kv_heads, shape.heads);
  add("D", shape.dim);
  for (const records::Text& text : {shape.dtype, shape.causal, shape.layout}) {
    if (text && text != "none" && text != "bhnd") name += " " + *text;
  }
  return with_features(name, shape);
}

}  // namespace

std::vector<StoredFigure> stored_figures(const Run& run) {
  std::vector<StoredFigure> figures;
  std::set<std::string> wrong_outputs;
  for (const records::OutputCheck& check : run.all<records::OutputCheck>()) {
    if (check.status == records::status::kFail) wrong_outputs.insert(name_at(check.backend, check.shape));
  }
  for (const records::Measurement& m : run.all<records::Measurement>()) {
    const std::string name = name_at(m.backend, m.shape);
    StoredFigure& figure = figures.emplace_back(
        timed({name, "ms"}, wrong_outputs.contains(name) ? std::nullopt : m.timing.median_ms, m.timing));
    figure.origin = name_at("attention", m.shape);
    if (m.shape.scale) figure.context["scale"] = fmt::format("{:g}", *m.shape.scale);
    if (m.kernel) figure.context["kernel"] = *m.kernel;
  }
  for (const records::Case& failed : run.all<records::Case>()) {
    const std::string name = name_at("attention", failed.shape);
    figures.push_back({.name = name, .origin = name, .is_whole_origin = true});
  }
  return figures;
}

}  // namespace fullwarp::attn
