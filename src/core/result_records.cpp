#include "core/result_records.hpp"

#include "core/records/timing.hpp"

namespace fullwarp {
namespace {

template <class Value>
std::optional<Value> field_of(const Record& record, const char* key) {
  std::optional<Value> value;
  record.read(key, value);
  return value;
}

/// A job that fails is a result, unless the shell could not even start its program.
bool has_run_now(const Record& job) {
  constexpr std::int64_t kNotExecutable = 126;
  constexpr std::int64_t kNotFound = 127;
  const auto exit_code = field_of<std::int64_t>(job, "exit_code");
  return field_of<bool>(job, "resumed") != true && field_of<std::string>(job, "status") != "cancelled" &&
         exit_code != kNotExecutable && exit_code != kNotFound;
}

}  // namespace

bool is_a_result(const Record& record) {
  const std::string kind = record.kind();
  const auto count = [&](const char* key) { return field_of<std::int64_t>(record, key).value_or(0); };
  const auto has_status = [&](const char* status) {
    return field_of<std::string>(record, "status") == status;
  };
  // Only the second block shows that every command of a comparison works.
  if (kind == "sample") return field_of<bool>(record, "warmup") == false && count("block") > 1;
  if (kind == "job") return has_run_now(record);
  if (kind == "second") return count("done") > count("failed");
  if (kind == "summary") return count("ok") > 0;
  if (kind == "measurement") return has_status(records::status::kOk);
  if (kind == "finding") return has_status(records::status::kPass) || has_status(records::status::kFail);
  if (kind == "node") return !has_status(records::status::kError);
  return kind == "verdict" || kind == "probe" || kind == "benchmark" || kind == "claim";
}

}  // namespace fullwarp
