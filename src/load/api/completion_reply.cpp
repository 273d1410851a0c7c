#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "core/json.hpp"
#include "core/text.hpp"
#include "load/api/replies.hpp"

namespace fullwarp::load {
namespace {

/// What one chunk of a stream, or a whole reply, holds. It builds no tree: it runs for every token.
class ChunkScanner final : public nlohmann::json_sax<nlohmann::json> {
 public:
  struct Found {
    bool choices = false, answer = false, reasoning = false, finish = false, error = false;
    std::optional<std::int64_t> input_tokens, output_tokens;
  };

  [[nodiscard]] std::optional<Found> scan(std::string_view json) {
    if (!json.starts_with('{')) return std::nullopt;
    if (parse(json) || parse(without_bare_numbers(json))) return found_;
    return std::nullopt;
  }

 private:
  /// Python's servers write NaN and Infinity, in log probabilities. Inside text the change does no harm.
  static std::string without_bare_numbers(std::string_view json) {
    std::string plain(json);
    for (const std::string_view word : {"NaN", "Infinity"}) {
      for (std::size_t at = plain.find(word); at != std::string::npos; at = plain.find(word, at))
        plain.replace(at, word.size(), word.size(), '1');
    }
    return plain;
  }

  bool parse(std::string_view json) {
    found_ = {};
    depth_ = 0;
    nlohmann::json_sax<nlohmann::json>* listener = this;
    return nlohmann::json::sax_parse(json, listener);
  }

  [[nodiscard]] bool is_at(std::size_t depth, std::string_view key) const {
    return depth_ > depth && keys_[depth] == key;
  }

  bool note_value() {
    found_.error = found_.error || (depth_ == 1 && is_at(0, "error"));
    return true;
  }

  bool string(string_t& text) override {
    if (text.empty()) return true;
    if (depth_ == 1 && is_at(0, "object") && text == "error") found_.error = true;
    if (!is_at(0, "choices")) return note_value();
    if (depth_ == 2) {
      found_.finish = found_.finish || is_at(1, "finish_reason");
      found_.error = found_.error || (is_at(1, "finish_reason") && (text == "error" || text == "abort"));
      found_.answer = found_.answer || is_at(1, "text");
    } else if (is_at(1, "delta") || is_at(1, "message")) {
      found_.reasoning = found_.reasoning || is_at(2, "reasoning_content") || is_at(2, "reasoning");
      found_.answer = found_.answer || is_at(2, "content") || is_at(2, "refusal") || is_at(2, "tool_calls") ||
                      is_at(2, "function_call");
    }
    return true;
  }

  bool number_float(number_float_t value, const string_t& /*text*/) override {
    if (depth_ != 2 || !is_at(0, "usage") || value < 0 || value > 1e9) return true;
    if (is_at(1, "prompt_tokens")) found_.input_tokens = static_cast<std::int64_t>(value);
    if (is_at(1, "completion_tokens")) found_.output_tokens = static_cast<std::int64_t>(value);
    return true;
  }

  bool number_unsigned(number_unsigned_t value) override {
    return number_float(static_cast<double>(value), {});
  }

  bool key(string_t& name) override {
    if (depth_ <= keys_.size()) keys_[depth_ - 1] = name;
    found_.choices = found_.choices || (depth_ == 1 && name == "choices");
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    note_value();
    ++depth_;
    return true;
  }

  bool end_object() override {
    --depth_;
    return true;
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_array(std::size_t /*size*/) override { return true; }
  bool end_array() override { return true; }
  bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception&) override {
    return false;
  }

  Found found_;
  /// Only objects count; a list is passed through.
  std::size_t depth_ = 0;
  std::array<std::string, 3> keys_;
};

class CompletionReply final : public ReplyReader {
  static constexpr std::size_t kLargestJson = 256 * kMiB;

  void begin() override {
    // Not every server labels its streams, so the first byte decides.
    form_ = Form::unknown;
    line_ = event_ = {};
    fault_.reset();
    tokens_.gaps.clear();
    tokens_ = {.gaps = std::move(tokens_.gaps)};
    has_events_ = has_ended_ = after_return_ = is_error_event_ = false;
  }

  void feed(std::string_view bytes, Instant now) override {
    if (form_ == Form::unknown && !trim(bytes).empty())
      form_ = trim(bytes).starts_with('{') ? Form::whole : Form::stream;
    if (line_.size() + event_.size() > kLargestJson) fault_ = {Fault::kGarbage, "the reply does not end"};
    while (form_ == Form::stream && !bytes.empty() && !fault_) {
      // A line ends at a return, a newline, or the two together.
      if (std::exchange(after_return_, false) && bytes.front() == '\n') bytes.remove_prefix(1);
      const auto end = static_cast<std::size_t>(
          std::ranges::find_if(bytes, [](char letter) { return letter == '\n' || letter == '\r'; }) -
          bytes.begin());
      if (end == bytes.size()) break;
      take_line(line_.append(bytes.substr(0, end)), now);
      line_.clear();
      after_return_ = bytes[end] == '\r';
      bytes.remove_prefix(end + 1);
    }
    if (!fault_) line_ += bytes;
  }

  void take_line(std::string_view line, Instant now) {
    if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
    if (line.starts_with("data:")) event_.append(line.substr(5)).append(1, '\n');
    if (line.starts_with("event:")) is_error_event_ = trim(line.substr(6)) == "error";
    // Some releases of llama.cpp report an error so.
    if (line.starts_with("error:")) fault_ = {Fault::kErrorInReply, std::string(trim(line.substr(6)))};
    if (!line.empty()) return;
    const std::string_view data = trim(event_);
    if (std::exchange(is_error_event_, false)) {
      fault_ = {Fault::kErrorInReply, std::string(data)};
    } else if (data == "[DONE]") {
      has_ended_ = true;
    } else if (!data.empty()) {
      take_chunk(data, now);
    }
    event_.clear();
  }

  void take_chunk(std::string_view json, Instant now) {
    const std::optional<ChunkScanner::Found> found = scanner_.scan(json);
    if (!found) {
      fault_ = {Fault::kGarbage, "it is not JSON: " + std::string(json.substr(0, 256))};
      return;
    }
    if (found->error) fault_ = {Fault::kErrorInReply, std::string(json.substr(0, 4096))};
    has_events_ = has_events_ || (form_ == Form::whole ? found->choices
                                                       : found->answer || found->reasoning || found->finish);
    has_ended_ = has_ended_ || found->finish;
    if (found->input_tokens) tokens_.input = found->input_tokens;
    if (found->output_tokens) tokens_.output = found->output_tokens;
    if (form_ == Form::whole || (!found->answer && !found->reasoning)) return;
    if (tokens_.first) tokens_.gaps.push_back(now - last_token_);
    if (!tokens_.first) tokens_.first = now;
    if (!tokens_.first_answer && found->answer) tokens_.first_answer = now;
    last_token_ = now;
  }

  std::optional<Fault> finish(Instant now) override {
    if (!fault_ && form_ == Form::whole) take_chunk(trim(line_), now);
    if (!fault_ && form_ == Form::stream) {
      // The last event may lack its blank line.
      take_line(line_, now);
      take_line("", now);
      // Half an event after whole ones is a stream that was cut, which is judged below.
      if (fault_ && fault_->cause == Fault::kGarbage && has_events_) fault_.reset();
    }
    if (fault_) return fault_;
    if (!has_events_) return Fault{Fault::kGarbage, "the reply holds no completion"};
    if (form_ == Form::whole) return std::nullopt;
    if (!has_ended_)
      return Fault{Fault::kTruncated, "the stream ended with neither a finish_reason nor [DONE]"};
    tokens_.counted_by_chunks = !tokens_.output;
    if (!tokens_.output) tokens_.output = tokens_.first ? std::ssize(tokens_.gaps) + 1 : 0;
    return std::nullopt;
  }

  [[nodiscard]] const Tokens* tokens() const override { return &tokens_; }

  enum class Form : std::uint8_t { unknown, whole, stream };

  ChunkScanner scanner_;
  Form form_ = Form::unknown;
  /// For a whole reply, `line_` holds it all.
  std::string line_, event_;
  std::optional<Fault> fault_;
  Tokens tokens_;
  Instant last_token_;
  bool has_events_ = false, has_ended_ = false, after_return_ = false, is_error_event_ = false;
};

}  // namespace

std::unique_ptr<ReplyReader> make_completion_reader() { return std::make_unique<CompletionReply>(); }

bool reports_error(std::string_view json) {
  return ChunkScanner().scan(json).value_or(ChunkScanner::Found{}).error;
}

std::string message_in(std::string_view body) {
  const auto json = nlohmann::json::parse(body, nullptr, false);
  for (const char* place : {"/error/message", "/error", "/message", "/detail"}) {
    const nlohmann::json::json_pointer pointer(place);
    if (json.is_object() && json.contains(pointer) && json[pointer].is_string()) return json[pointer];
  }
  return std::string(trim(body));
}

}  // namespace fullwarp::load
