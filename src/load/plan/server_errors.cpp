#include "load/plan/server_errors.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fullwarp/core/error.hpp"
#include "load/plan/redaction.hpp"

namespace fullwarp::load {

RequestError checked_for_display(RequestError failure, const Spec& spec) {
  failure.detail = redact_server_error(failure.detail, spec);
  if (failure.cause == RequestError::kTls)
    throw InvalidInput(fmt::format("{}: {}", spec.url.shown(), failure.detail));
  return failure;
}

std::string describe(const RequestError& failure) {
  return failure.detail.empty() ? failure.cause : failure.cause + ": " + failure.detail;
}

std::optional<std::string> explain_server_error(const std::optional<RequestError>& failure, const Url& url) {
  if (!failure) return std::nullopt;
  const auto is_any = [&](std::initializer_list<std::string_view> causes) {
    return std::ranges::count(causes, failure->cause) > 0;
  };
  const auto explain = [&](std::string_view what, std::string_view remedy) {
    return fmt::format("{} {} ({}). {}", url.shown(), what, describe(*failure), remedy);
  };
  if (is_any({RequestError::kRefused, RequestError::kUnreachable}))
    return explain("accepts no connection", "Start the server, or check the URL's host and port");
  if (is_any({RequestError::kTimeout}))
    return explain("does not answer",
                   "Check the URL's host and port, and that the server has finished starting");
  if (is_any({RequestError::kReset, RequestError::kClosed, RequestError::kGarbage}))
    return explain("gave no valid reply",
                   "Check which of http://, https://, grpc:// and grpcs:// that port takes");
  if (is_any({"http 401", "http 403", "grpc UNAUTHENTICATED", "grpc PERMISSION_DENIED"}))
    return explain("denies access", "Give a valid key with --api-key-env or --header");
  if (is_any({"http 502", "http 503", "http 504", "grpc UNAVAILABLE"}))
    return explain("is not ready", "Wait until the server has loaded its model");
  if (is_any({"http 301", "http 302", "http 307", "http 308"}))
    return explain("redirects", "No redirect is followed, so give the URL that it leads to");
  return std::nullopt;
}

}  // namespace fullwarp::load
