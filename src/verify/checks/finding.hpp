#pragma once

#include <string>
#include <utility>

#include "base/run_records.hpp"

// So that a check reads like its rule. The caller adds the id and the devices.
namespace fullwarp::verify {

inline records::Finding passed(std::string message) {
  return {.status = records::status::kPass, .message = std::move(message)};
}
inline records::Finding skipped(std::string why) {
  return {.status = records::status::kSkip, .message = std::move(why)};
}

inline records::Finding warned(std::string message, std::string remedy) {
  return {.status = records::status::kWarn, .message = std::move(message), .remedy = std::move(remedy)};
}

inline records::Finding failed(std::string message, std::string remedy) {
  return {.status = records::status::kFail, .message = std::move(message), .remedy = std::move(remedy)};
}

inline records::Finding with_values(records::Finding finding, records::NumberOrText measured,
                                    records::NumberOrText expected, records::Text unit = std::nullopt) {
  finding.measured = std::move(measured);
  finding.expected = std::move(expected);
  finding.unit = std::move(unit);
  return finding;
}

inline records::Finding with_counts(records::Finding finding, std::int64_t measured, std::int64_t expected,
                                    const char* unit) {
  return with_values(std::move(finding), static_cast<double>(measured), static_cast<double>(expected), unit);
}

inline records::Finding named(std::string id, records::Finding finding,
                              std::vector<std::string> devices = {}) {
  finding.id = std::move(id);
  finding.devices = std::move(devices);
  return finding;
}

}  // namespace fullwarp::verify
