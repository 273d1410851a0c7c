#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Field names are a promise to users' scripts and stored files: add fields, as optionals, and change none.
// docs/formats.md says what each means.
namespace fullwarp::records {

using Count = std::optional<std::int64_t>;
using Number = std::optional<double>;
using Text = std::optional<std::string>;
using Flag = std::optional<bool>;

inline constexpr std::int64_t kSchema = 1;

inline constexpr std::string_view kEnvironmentKind = "environment";

/// The values of `status`, in records of any kind.
namespace status {
inline constexpr const char* kOk = "ok";
inline constexpr const char* kOutOfMemory = "oom";
inline constexpr const char* kUnsupported = "unsupported";
inline constexpr const char* kError = "error";
inline constexpr const char* kFail = "fail";
inline constexpr const char* kSkip = "skip";
inline constexpr const char* kPass = "pass";
inline constexpr const char* kWarn = "warn";
}  // namespace status

}  // namespace fullwarp::records
