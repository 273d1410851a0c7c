#include <fmt/core.h>
#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <array>
#include <map>
#include <new>
#include <utility>
#include <vector>

#include "load/net/connection.hpp"
#include "load/net/grpc_reply.hpp"

namespace fullwarp::load {
namespace {

std::string_view text_of(const std::uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}
std::uint8_t* octets_of(const std::string& text) {
  return reinterpret_cast<std::uint8_t*>(const_cast<char*>(text.data()));
}

/// Unary calls over HTTP/2, as many at once as the server allows. nghttp2 does the framing; the bodies go
/// from the payloads to the socket without passing through it.
class GrpcConnection final : public Connection {
 public:
  explicit GrpcConnection(Setup setup) : Connection(std::move(setup)), session_(new_session()) {}

  [[nodiscard]] std::int64_t room() const override {
    if (!has_opened() || is_closed() || nghttp2_session_check_request_allowed(session_.get()) == 0) return 0;
    // nghttp2 and servers alike slow down with very many streams, so more go to another connection.
    constexpr std::uint32_t kMostStreams = 1000;
    const std::int64_t allowed = std::min(
        kMostStreams,
        nghttp2_session_get_remote_settings(session_.get(), NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS));
    return std::max<std::int64_t>(0, allowed - std::ssize(calls_));
  }

  [[nodiscard]] bool is_busy() const override { return !calls_.empty(); }

  void start(Exchange& exchange) override {
    fields_.clear();
    for (const auto& [name, value] : exchange.payload->fields)
      fields_.push_back({octets_of(name), octets_of(value), name.size(), value.size(),
                         NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE});
    const nghttp2_data_provider body{.read_callback = measure_frame};
    const std::int32_t stream =
        nghttp2_submit_request(session_.get(), nullptr, fields_.data(), fields_.size(), &body, nullptr);
    if (stream < 0) throw std::bad_alloc();
    calls_.emplace(stream, Call{GrpcReply(exchange)});
    flush();
  }

  void cancel(Exchange& exchange) override {
    // The oldest is the one that times out, so this finds it at once.
    const auto call = std::ranges::find_if(
        calls_, [&](const auto& entry) { return &entry.second.reply.exchange() == &exchange; });
    const std::int32_t stream = call->first;
    calls_.erase(call);
    nghttp2_submit_rst_stream(session_.get(), NGHTTP2_FLAG_NONE, stream, NGHTTP2_CANCEL);
    flush_and_update();
  }

 private:
  struct Call {
    GrpcReply reply;
    std::size_t framed_bytes = 0;
  };

  struct SessionDeleter {
    void operator()(nghttp2_session* session) const { nghttp2_session_del(session); }
  };

  static GrpcConnection& self(void* user) { return *static_cast<GrpcConnection*>(user); }

  static Call* call_of(void* user, std::int32_t stream) {
    const auto found = self(user).calls_.find(stream);
    return found == self(user).calls_.end() ? nullptr : &found->second;
  }

  static ssize_t longest_frame(nghttp2_session*, std::uint8_t, std::int32_t, std::int32_t, std::int32_t,
                               std::uint32_t allowed, void*) {
    return std::min<ssize_t>(allowed, Loop::kSlice);
  }

  static ssize_t measure_frame(nghttp2_session*, std::int32_t stream, std::uint8_t*, std::size_t most,
                               std::uint32_t* flags, nghttp2_data_source*, void* user) {
    const Call* call = call_of(user, stream);
    if (call == nullptr) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    const std::size_t left = call->reply.exchange().payload->size() - call->framed_bytes;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY | (left <= most ? NGHTTP2_DATA_FLAG_EOF : 0);
    return static_cast<ssize_t>(std::min(left, most));
  }

  static int queue_frame(nghttp2_session*, nghttp2_frame* frame, const std::uint8_t* header,
                         std::size_t length, nghttp2_data_source*, void* user) {
    Call* call = call_of(user, frame->hd.stream_id);
    if (call == nullptr) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    constexpr std::size_t kFrameHeaderBytes = 9;
    Socket& out = self(user).socket();
    out.queue_copy(text_of(header, kFrameHeaderBytes));
    const Payload& payload = *call->reply.exchange().payload;
    std::size_t skipped = std::exchange(call->framed_bytes, call->framed_bytes + length);
    for (const std::string_view part : {std::string_view(payload.head), std::string_view(payload.body)}) {
      const std::string_view piece = part.substr(std::min(skipped, part.size()), length);
      out.queue(piece);
      skipped -= std::min(skipped, part.size());
      length -= piece.size();
    }
    return out.queued() >= Loop::kSlice ? NGHTTP2_ERR_PAUSE : 0;
  }

  static int take_field(nghttp2_session*, const nghttp2_frame* frame, const std::uint8_t* name,
                        std::size_t name_size, const std::uint8_t* value, std::size_t value_size,
                        std::uint8_t, void* user) {
    if (Call* call = call_of(user, frame->hd.stream_id))
      call->reply.on_field(text_of(name, name_size), text_of(value, value_size));
    return 0;
  }

  static int take_data(nghttp2_session* session, std::uint8_t, std::int32_t stream, const std::uint8_t* bytes,
                       std::size_t size, void* user) {
    Call* call = call_of(user, stream);
    if (call == nullptr) return 0;
    call->reply.on_data(text_of(bytes, size), self(user).read_at_);
    if (std::optional<RequestError> failure = call->reply.excess()) {
      Exchange& exchange = call->reply.exchange();
      self(user).calls_.erase(stream);
      nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream, NGHTTP2_CANCEL);
      self(user).listener().on_done(exchange, self(user).read_at_, std::move(failure));
    }
    return 0;
  }

  static int take_frame(nghttp2_session* session, const nghttp2_frame* frame, void* user) {
    if (frame->hd.type == NGHTTP2_SETTINGS) self(user).knows_settings_ = true;
    if (frame->hd.type == NGHTTP2_GOAWAY) self(user).ends_after_serving_ = frame->goaway.last_stream_id > 0;
    const std::int32_t stream = frame->hd.stream_id;
    const bool ends = (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
                      (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
    if (!ends) return 0;
    // The server has answered before the whole request was sent.
    if (nghttp2_session_get_stream_local_close(session, stream) == 0)
      nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, stream, NGHTTP2_NO_ERROR);
    if (auto call = self(user).calls_.extract(stream)) {
      GrpcReply& reply = call.mapped().reply;
      self(user).listener().on_done(reply.exchange(), self(user).read_at_, reply.finish(self(user).read_at_));
    }
    return 0;
  }

  static int take_reset(nghttp2_session*, std::int32_t stream, std::uint32_t error, void* user) {
    const auto call = self(user).calls_.extract(stream);
    if (!call) return 0;
    Exchange& exchange = call.mapped().reply.exchange();
    const bool is_refused = error == NGHTTP2_REFUSED_STREAM;
    // A proxy that ends each connection after a few calls may hand a backlog back many times. It makes
    // progress, so those refusals do not count.
    constexpr int kMostRefusals = 3;
    if (is_refused && (self(user).ends_after_serving_ || ++exchange.refusals <= kMostRefusals)) {
      self(user).listener().on_unread(exchange);
      return 0;
    }
    self(user).listener().on_done(
        exchange, Clock::now(),
        RequestError{is_refused ? RequestError::kRefused : RequestError::kReset,
                     fmt::format("the stream ended with {}", nghttp2_http2_strerror(error))});
    return 0;
  }

  nghttp2_session* new_session() {
    nghttp2_session_callbacks* callbacks = nullptr;
    if (nghttp2_session_callbacks_new(&callbacks) != 0) throw std::bad_alloc();
    nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, longest_frame);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, queue_frame);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, take_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, take_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, take_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, take_reset);
    nghttp2_session* session = nullptr;
    const int result = nghttp2_session_client_new(&session, callbacks, this);
    nghttp2_session_callbacks_del(callbacks);
    if (result != 0) throw std::bad_alloc();
    return session;
  }

  void on_connected() override {
    // Replies are dropped as they come, so our windows never need to hold the server back.
    constexpr std::int32_t kWindow = 1 << 30;
    const std::array<nghttp2_settings_entry, 3> settings{{{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
                                                          {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kWindow},
                                                          {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, Loop::kSlice}}};
    nghttp2_submit_settings(session_.get(), NGHTTP2_FLAG_NONE, settings.data(), settings.size());
    nghttp2_session_set_local_window_size(session_.get(), NGHTTP2_FLAG_NONE, 0, kWindow);
    flush();
  }

  void on_bytes(std::string_view bytes, Instant now) override {
    read_at_ = now;
    const ssize_t result = nghttp2_session_mem_recv(
        session_.get(), reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
    if (!knows_settings_ && (result < 0 || nghttp2_session_check_request_allowed(session_.get()) == 0 ||
                             bytes.starts_with("HTTP/"))) {
      close({RequestError::kGarbage,
             "it does not speak gRPC on that port; it said: " + std::string(bytes.substr(0, 64))});
      return;
    }
    if (result < 0) {
      close({RequestError::kGarbage, nghttp2_strerror(static_cast<int>(result))});
      return;
    }
    flush_and_update();
  }

  void flush_and_update() {
    flush();
    if (is_closed()) return;
    if (nghttp2_session_want_read(session_.get()) == 0 && nghttp2_session_want_write(session_.get()) == 0) {
      close({RequestError::kClosed, "the HTTP/2 session ended"});
      return;
    }
    if (knows_settings_) announce_open();
  }

  void on_drained() override {
    const std::uint8_t* bytes = nullptr;
    for (ssize_t size = 1; size > 0 && socket().queued() < Loop::kSlice;) {
      size = nghttp2_session_mem_send(session_.get(), &bytes);
      if (size < 0) {
        close({RequestError::kGarbage, nghttp2_strerror(static_cast<int>(size))});
        return;
      }
      socket().queue_copy(text_of(bytes, static_cast<std::size_t>(size)));
    }
  }

  void on_closing(const RequestError& failure) override {
    const Instant now = Clock::now();
    for (const auto& [stream, call] : std::exchange(calls_, {}))
      listener().on_done(call.reply.exchange(), now, failure);
  }

  std::unique_ptr<nghttp2_session, SessionDeleter> session_;
  std::map<std::int32_t, Call> calls_;
  std::vector<nghttp2_nv> fields_;
  Instant read_at_;
  bool knows_settings_ = false;
  /// The server has sent GOAWAY, and had accepted at least one call before.
  bool ends_after_serving_ = false;
};

}  // namespace

std::unique_ptr<Connection> make_grpc_connection(Connection::Setup setup) {
  return std::make_unique<GrpcConnection>(std::move(setup));
}

}  // namespace fullwarp::load
