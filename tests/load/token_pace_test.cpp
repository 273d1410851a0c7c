#include <fmt/core.h>

#include <algorithm>

#include "load/api/replies.hpp"
#include "support/expect.hpp"

namespace fullwarp::load {
namespace {

using namespace std::chrono_literals;

/// The stream of a server that makes a token of each choice every 20 ms.
class PacedStream {
 public:
  explicit PacedStream(Nanos prefill = 0ms) : now_(prefill) { reader_->begin(); }

  PacedStream& make(int tokens) {
    now_ += tokens * 20ms;
    return *this;
  }

  PacedStream& send(const std::string& delta, int index = 0, const std::string& more = "") {
    return event(fmt::format(R"({{"choices":[{{"delta":{{{}}},"index":{}}}]{}}})", delta, index, more));
  }

  PacedStream& chunks(int count, int tokens_each, const std::string& token = " word",
                      const char* key = "content") {
    std::string text;
    for (int i = 0; i < tokens_each; ++i) text += token;
    for (int i = 0; i < count; ++i) make(tokens_each).send(fmt::format(R"("{}":"{}")", key, text));
    return *this;
  }

  PacedStream& event(const std::string& json) {
    now_ += 10us;
    reader_->feed("data: " + json + "\n\n", Instant(now_));
    return *this;
  }

  PacedStream& usage(int tokens, int reasoning = 0) {
    return event(fmt::format(
        R"({{"choices":[],"usage":{{"completion_tokens":{},"completion_tokens_details":{{"reasoning_tokens":{}}}}}}})",
        tokens, reasoning));
  }

  const Tokens& end() {
    event("[DONE]");
    EXPECT_FALSE(reader_->finish(Instant(now_)));
    return *reader_->tokens();
  }

  double pace_ms() { return to_ms(end().pace.time.value_or(0ms)); }

 private:
  std::unique_ptr<ReplyReader> reader_ = make_reader(ReplyKind::completion);
  Nanos now_;
};

constexpr const char* kWholeCall =
    R"("tool_calls":[{"id":"c1","function":{"name":"f","arguments":"{\"a\": 1}"}}])";

TEST(TokenPace, OneTokenAChunkIsExactWhateverComesBeforeOrAfter) {
  EXPECT_NEAR(PacedStream(3s).chunks(5, 1).make(50).usage(5).pace_ms(), 20, 0.1);
  EXPECT_NEAR(PacedStream(3s).chunks(5, 1).make(1).usage(6).pace_ms(), 20, 0.1);
  EXPECT_NEAR(PacedStream(3s).chunks(5, 1, "two words").usage(5).pace_ms(), 20, 0.1);
}

TEST(TokenPace, TheFirstChunksTokensWereMadeBeforeItCame) {
  EXPECT_NEAR(PacedStream(3s).chunks(3, 10).usage(30).pace_ms(), 20, 0.1);
  EXPECT_NEAR(PacedStream().chunks(20, 10, "字").usage(200).pace_ms(), 20, 0.1);
  EXPECT_EQ(PacedStream(3s).chunks(3, 10, "字").usage(30).end().pace.unknown, UnknownPace::unmatched);
}

TEST(TokenPace, EventsThatComeTogetherAreOneDelivery) {
  PacedStream in_threes;
  PacedStream at_the_end;
  at_the_end.make(30);
  for (int i = 0; i < 30; ++i) {
    in_threes.make(i % 10 == 0 ? 10 : 0).send(R"("content":"a")");
    at_the_end.send(R"("content":"a")");
  }
  EXPECT_NEAR(in_threes.usage(30).pace_ms(), 20, 0.1);
  EXPECT_EQ(at_the_end.usage(30).end().pace.unknown, UnknownPace::at_once);
}

TEST(TokenPace, ReasoningCountsOnlyIfItWasSeen) {
  EXPECT_NEAR(PacedStream().make(100).chunks(20, 1).usage(120, 100).pace_ms(), 20, 0.1);
  EXPECT_NEAR(PacedStream().chunks(20, 1).usage(120, 100).pace_ms(), 20, 0.1);
  EXPECT_NEAR(PacedStream(1s).chunks(9, 1, " so", "reasoning").chunks(9, 1).usage(18, 9).pace_ms(), 20, 0.1);
  EXPECT_EQ(PacedStream().make(100).chunks(20, 1).usage(120).end().pace.unknown, UnknownPace::unmatched);
  EXPECT_EQ(PacedStream().chunks(20, 1).usage(120).end().pace.unknown, UnknownPace::unmatched);
  EXPECT_EQ(PacedStream().chunks(5, 1).make(100).chunks(15, 1).usage(120, 100).end().pace.unknown,
            UnknownPace::unmatched);
}

TEST(TokenPace, EachChoiceHasItsOwnPaceAndGaps) {
  for (const bool has_own_usage : {false, true}) {
    PacedStream stream;
    for (int i = 0; i < 40; ++i) stream.make(i % 4 == 0 ? 1 : 0).send(R"("content":"a")", i % 4);
    for (int index = 0; index < 4; ++index) {
      stream.event(fmt::format(R"({{"choices":[{{"index":{},"finish_reason":"length"}}]}})", index));
      if (has_own_usage || index == 3) stream.usage(has_own_usage ? 10 : 40);
    }
    const Tokens& tokens = stream.end();
    EXPECT_EQ(tokens.output, 40);
    EXPECT_NEAR(to_ms(tokens.pace.time.value_or(0ms)), 20, 0.1);
    EXPECT_GE(std::ranges::min(tokens.gaps), 20ms);
  }
}

TEST(TokenPace, AToolCallHasOneOnlyIfItComesInPieces) {
  EXPECT_EQ(PacedStream().make(30).send(kWholeCall).usage(30).end().pace.unknown, UnknownPace::at_once);
  PacedStream pieces(1s);
  for (int i = 0; i < 30; ++i)
    pieces.make(1).send(R"("tool_calls":[{"index":7,"function":{"arguments":"a"}}])");
  EXPECT_NEAR(pieces.usage(30).pace_ms(), 20, 0.1);
}

TEST(TokenPace, ACountInEveryChunkSettlesIt) {
  PacedStream stream(3s);
  stream.make(100);
  for (int i = 1; i <= 4; ++i)
    stream.make(7).send(R"("content":"x")", 0,
                        fmt::format(R"(,"usage":{{"completion_tokens":{}}})", 100 + 7 * i));
  EXPECT_NEAR(stream.pace_ms(), 20, 0.1);
}

TEST(TokenPace, WithoutAUsageNothingIsCounted) {
  EXPECT_EQ(PacedStream().chunks(3, 10).end().output, std::nullopt);
  EXPECT_EQ(PacedStream().chunks(3, 10).end().pace.unknown, UnknownPace::no_usage);
  EXPECT_EQ(PacedStream().chunks(3, 10).usage(0).end().pace.unknown, UnknownPace::no_usage);
}

TEST(TokenPace, OneTokenHasNoneAndLacksNone) {
  const TokenPace pace = PacedStream().chunks(1, 1).usage(1).end().pace;
  EXPECT_FALSE(pace.time || pace.unknown);
}

TEST(ReplyMemory, EndlessRepliesFailAloneAndGiveItBack) {
  const auto memory = std::make_shared<ReplyMemory>(ReplyMemory{kMiB});
  const std::string event = "data: {\"choices\":[{\"text\":\"a\"}]}\n\n";
  for (const auto& [start, piece] : {std::pair<std::string, std::string>("{", std::string(999, ' ')),
                                     {"data: ", std::string(999, 'x')},
                                     {"", "data: " + std::string(999, 'x') + "\n"},
                                     {"", event}}) {
    const std::unique_ptr<ReplyReader> endless = make_reader(ReplyKind::completion, memory);
    const std::unique_ptr<ReplyReader> other = make_reader(ReplyKind::completion, memory);
    other->feed(event, {});
    endless->feed(start, {});
    for (int i = 0; i < 100'000 && !endless->is_full(); ++i) endless->feed(piece, {});
    EXPECT_EQ(endless->finish({}).value_or(RequestError{}).cause, RequestError::kTooLarge);
    other->feed("data: [DONE]\n\n", {});
    EXPECT_FALSE(other->finish({}));
    other->begin();
    EXPECT_EQ(memory->used, 0);
  }
}

}  // namespace
}  // namespace fullwarp::load
