#include "load/api/replies.hpp"

#include <rapidcheck.h>

#include "load/net/grpc_reply.hpp"
#include "support/expect.hpp"

namespace fullwarp::load {
namespace {

using namespace std::chrono_literals;

struct Heard {
  std::string cause;
  Tokens tokens;
};

Heard hear(ReplyKind kind, const std::vector<std::pair<Nanos, std::string>>& pieces) {
  const std::unique_ptr<ReplyReader> reader = make_reader(kind);
  // It must keep nothing of an earlier reply.
  reader->begin();
  reader->feed("data: {\"choices\":[{\"text\":\"a\",\"finish_reason\":\"stop\"}]}\n\ndata: {", {});
  reader->begin();
  for (const auto& [time, bytes] : pieces) reader->feed(bytes, Instant(time));
  const std::optional<RequestError> failure = reader->finish(Instant(pieces.back().first));
  return {failure ? failure->cause : "", *reader->tokens()};
}

std::string cause_of(ReplyKind kind, const std::string& body) { return hear(kind, {{0ms, body}}).cause; }
std::string delta(const std::string& fields) {
  return R"(data: {"choices":[{"delta":{)" + fields + "}}]}\n\n";
}
constexpr const char* kDone = "data: [DONE]\n\n";

TEST(Completion, ARoleIsNotAToken) {
  const Heard received = hear(ReplyKind::completion, {{5ms, delta(R"("role":"assistant","content":null)")},
                                                      {6ms, delta(R"("content":"")")},
                                                      {200ms, delta(R"("content":"Hi")")},
                                                      {201ms, kDone}});
  EXPECT_EQ(received.tokens.first, Instant(200ms));
}

TEST(Completion, ReasoningIsTheFirstTokenAndNotTheFirstAnswer) {
  for (const char* reasoning : {R"("reasoning_content":"so")", R"("reasoning":"so","content":"")"}) {
    for (const char* answer : {R"("content":"Hi")", R"("tool_calls":[{"function":{"name":"f"}}])"}) {
      const Heard received =
          hear(ReplyKind::completion, {{50ms, delta(reasoning)}, {900ms, delta(answer) + kDone}});
      EXPECT_EQ(received.tokens.first, Instant(50ms));
      EXPECT_EQ(received.tokens.first_answer, Instant(900ms));
      EXPECT_THAT(received.tokens.gaps, ElementsAre(850ms));
    }
  }
}

TEST(Completion, UsageCountsAboveChunksHoweverTheStreamIsCut) {
  EXPECT_TRUE(rc::check([] {
    const std::string end = *rc::gen::element<std::string>("\n", "\r\n", "\r");
    std::string stream = ": keep-alive" + end + end;
    for (int i = 0; i < 10; ++i)
      stream.append(R"(data:{"choices":[{"text":"é","logprobs":{"x":-Infinity}}],)")
          .append(end)
          .append(R"(data: "usage":null})")
          .append(end)
          .append(end);
    stream +=
        R"(data: {"choices":[],"usage":{"prompt_tokens":7,"completion_tokens":40,"details":{"completion_tokens":1}}})" +
        end + end + "data: [DONE]";
    std::vector<std::pair<Nanos, std::string>> pieces;
    for (std::size_t at = 0; at < stream.size(); at += pieces.back().second.size())
      pieces.emplace_back(1ms, stream.substr(at, *rc::gen::inRange<std::size_t>(1, 90)));
    const Heard received = hear(ReplyKind::completion, pieces);
    RC_ASSERT(received.cause.empty());
    RC_ASSERT(received.tokens.output == 40 && received.tokens.input == 7);
    RC_ASSERT(received.tokens.gaps.size() == 9U);
  }));
}

TEST(Completion, AWholeReplyHasTokensButNoFirst) {
  const Heard received =
      hear(ReplyKind::completion,
           {{9ms, R"( {"choices":[{"message":{"content":"a"}}],"usage":{"completion_tokens":3}})"}});
  EXPECT_EQ(received.cause, "");
  EXPECT_EQ(received.tokens.output, 3);
  EXPECT_EQ(received.tokens.first, std::nullopt);
}

TEST(Completion, ABadStreamFailsByItsCause) {
  const std::string text = delta(R"("content":"error")");
  EXPECT_EQ(cause_of(ReplyKind::completion, text + kDone), "");
  EXPECT_EQ(cause_of(ReplyKind::completion, text), RequestError::kTruncated);
  EXPECT_EQ(cause_of(ReplyKind::completion, text + "data: {\"cho"), RequestError::kTruncated);
  EXPECT_EQ(cause_of(ReplyKind::completion, text + "data: {\"error\":{\"message\":\"x\"}}\n\n" + kDone),
            RequestError::kErrorInReply);
  EXPECT_EQ(cause_of(ReplyKind::completion, text + "event: error\ndata: x\n\n"), RequestError::kErrorInReply);
  EXPECT_EQ(cause_of(ReplyKind::completion, text + "data: junk\n\n" + kDone), RequestError::kGarbage);
  EXPECT_EQ(cause_of(ReplyKind::completion, "<html>Sign in</html>"), RequestError::kGarbage);
  EXPECT_EQ(cause_of(ReplyKind::completion, text + R"(data: {"choices":[{"finish_reason":"error"}]})"),
            RequestError::kErrorInReply);
  EXPECT_EQ(cause_of(ReplyKind::completion, std::string("data: {\"choices\":[]}\n\n") + kDone),
            RequestError::kGarbage);
  EXPECT_EQ(cause_of(ReplyKind::completion, "{}"), RequestError::kGarbage);
  EXPECT_EQ(cause_of(ReplyKind::completion, ""), RequestError::kGarbage);
}

TEST(JsonReply, IsJudgedByItsEnds) {
  EXPECT_EQ(cause_of(ReplyKind::json, "{\"predictions\": [NaN, -Infinity]}\n"), "");
  EXPECT_EQ(cause_of(ReplyKind::json, R"({"error": null, "outputs": []})"), "");
  EXPECT_EQ(cause_of(ReplyKind::json, R"({ "error": "no"})"), RequestError::kErrorInReply);
  EXPECT_EQ(cause_of(ReplyKind::json, R"({"predictions": [1, 2)"), RequestError::kGarbage);
  EXPECT_EQ(cause_of(ReplyKind::json, R"({"model_name":"m","error":"no"})"), RequestError::kErrorInReply);
  EXPECT_EQ(cause_of(ReplyKind::json, R"({"object":"error"})"), RequestError::kErrorInReply);
  EXPECT_EQ(cause_of(ReplyKind::json, R"({"outputs":[{"error":"a class"}]})"), "");
  EXPECT_EQ(cause_of(ReplyKind::json, "<html>"), RequestError::kGarbage);
  EXPECT_EQ(cause_of(ReplyKind::json_and_tensors, R"({"outputs":[{"parameters":{"binary_data_size":2}}]}ab)"),
            "");
  EXPECT_EQ(hear(ReplyKind::json, {{0ms, "{\"data\":[" + std::string(9000, '1')},
                                   {0ms, R"(],"usage":{"prompt_tokens": 12}})"}})
                .tokens.input,
            12);
}

TEST(GrpcReply, NeedsAStatusAndOneWholeMessage) {
  const auto outcome = [](const std::string& data, const char* status) {
    const std::unique_ptr<ReplyReader> reader = make_reader(ReplyKind::anything);
    Exchange exchange{.reader = reader.get()};
    GrpcReply reply(exchange);
    reply.on_field(":status", "200");
    for (const char byte : data) reply.on_data({&byte, 1}, {});
    if (status != nullptr) reply.on_field("grpc-status", status);
    reply.on_field("grpc-message", "no%20model");
    const RequestError failure = reply.finish({}).value_or(RequestError{"ok"});
    return failure.cause + (failure.cause.starts_with("grpc") ? ": " + failure.detail : "");
  };
  const std::string message("\0\0\0\0\2ab", 7);
  EXPECT_EQ(outcome(message, "0"), "ok");
  EXPECT_EQ(outcome("", "5"), "grpc NOT_FOUND: no model");
  EXPECT_EQ(outcome(message, nullptr), RequestError::kGarbage);
  EXPECT_EQ(outcome(message.substr(0, 6), "0"), RequestError::kGarbage);
  EXPECT_EQ(outcome("", "0"), RequestError::kGarbage);
}

TEST(GrpcReply, IsGivenUpPastItsLengthOrTheLimit) {
  const auto outcome = [](const std::string& data) {
    const std::unique_ptr<ReplyReader> reader = make_reader(ReplyKind::anything);
    Exchange exchange{.reader = reader.get(), .max_reply_bytes = 3};
    GrpcReply reply(exchange);
    reply.on_field(":status", "200");
    reply.on_data(std::string(4, '\0') + data, {});
    return reply.excess().value_or(RequestError{"none"}).cause;
  };
  EXPECT_EQ(outcome("\3xyz"), "none");
  EXPECT_EQ(outcome("\2xyz"), RequestError::kGarbage);
  EXPECT_EQ(outcome("\7wxyz"), RequestError::kTooLarge);
}

}  // namespace
}  // namespace fullwarp::load
