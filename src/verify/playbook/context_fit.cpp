#include "verify/playbook/context_fit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "fullwarp/core/error.hpp"

namespace fullwarp::verify {
namespace {

class Layers {
 public:
  explicit Layers(const GgufHeader& header) : header_(&header) {}

  /// A key has one value for all layers, or one for each.
  [[nodiscard]] std::optional<std::uint64_t> find(const std::string& key, std::size_t layer = 0) const {
    const auto found = header_->numbers.find(key);
    if (found == header_->numbers.end()) return std::nullopt;
    return found->second[std::min(layer, found->second.size() - 1)];
  }

  [[nodiscard]] std::uint64_t need(const std::string& key, std::size_t layer = 0) const {
    const std::optional<std::uint64_t> value = find(key, layer);
    if (!value) throw InvalidInput(fmt::format("the model's header lacks {}.{}", header_->architecture, key));
    return *value;
  }

  /// 0 if the header gives none.
  [[nodiscard]] std::uint64_t window() const { return find("attention.sliding_window").value_or(0); }

  [[nodiscard]] bool says_which_slide() const {
    const auto found = header_->numbers.find("attention.sliding_window_pattern");
    return found != header_->numbers.end() && found->second.size() > 1;
  }

  [[nodiscard]] bool slides(std::size_t layer) const {
    return says_which_slide() && find("attention.sliding_window_pattern", layer) > 0U;
  }

  [[nodiscard]] double bytes_a_token(std::size_t layer) const {
    // In a hybrid model, the other layers are recurrent, and keep no cache by the token.
    const std::uint64_t interval = std::max<std::uint64_t>(1, find("full_attention_interval").value_or(1));
    const std::uint64_t heads = need("attention.head_count", layer);
    if ((layer + 1) % interval != 0 || heads == 0) return 0;
    const auto length = [&](const std::string& key) {
      const std::optional<std::uint64_t> own =
          slides(layer) && find(key + "_swa") ? find(key + "_swa") : find(key);
      return static_cast<double>(own ? *own : need("embedding_length") / heads);
    };
    // Latent attention keeps one vector, which serves as both.
    const double values = find("attention.key_length_mla") ? 0 : length("attention.value_length");
    constexpr double kFp16Bytes = 2;
    return kFp16Bytes * static_cast<double>(find("attention.head_count_kv", layer).value_or(heads)) *
           (length("attention.key_length") + values);
  }

 private:
  const GgufHeader* header_;
};

}  // namespace

ContextFit fit_context(const GgufHeader& header, double usable_bytes) {
  const Layers layers(header);
  const std::uint64_t all = layers.need("block_count");
  // These last layers are only drafts for speculation, or borrow an earlier layer's cache.
  const std::uint64_t uncached =
      layers.find("nextn_predict_layers").value_or(0) + layers.find("attention.shared_kv_layers").value_or(0);
  if (all > kMostLayers || uncached >= all)
    throw InvalidInput(fmt::format("the model's header claims {} layers", all));
  // Bytes a token, of the layers that keep every token and of those that keep a window.
  double growing = 0;
  double sliding = 0;
  for (std::size_t layer = 0; layer < all - uncached; ++layer)
    (layers.slides(layer) ? sliding : growing) += layers.bytes_a_token(layer);

  ContextFit fit{.default_tokens = layers.need("context_length")};
  const auto tokens = static_cast<double>(fit.default_tokens);
  // A layer whose window is unknown may keep the whole context.
  const double window =
      layers.window() == 0 ? tokens : std::min(tokens, static_cast<double>(layers.window()));
  fit.cache_bytes = growing * tokens + sliding * window;
  fit.is_upper_bound = layers.window() == 0 ? sliding > 0 : window < tokens && !layers.says_which_slide();
  const double room = std::max(0.0, usable_bytes - static_cast<double>(header.file_bytes));
  if (room > 0 && fit.cache_bytes <= room) {
    fit.fitting_tokens = fit.default_tokens;
  } else if (room > 0) {
    fit.fitting_tokens =
        static_cast<std::uint64_t>(room < (growing + sliding) * window ? room / (growing + sliding)
                                                                       : (room - sliding * window) / growing);
  }
  return fit;
}

}  // namespace fullwarp::verify
