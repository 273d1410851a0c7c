#include "base/run_part.hpp"

#include "base/failure.hpp"
#include "base/interrupt.hpp"
#include "base/run_records.hpp"

namespace fullwarp {

void run_part(const std::string& id, Recorder& recorder, const std::function<void()>& section) {
  stop_if_interrupted();
  const std::optional<Failure> failure = attempt(section);
  if (!failure) return;
  const bool is_an_error = failure->status == records::status::kError;
  recorder.add(records::Finding{.id = id,
                                .status = is_an_error ? records::status::kError : records::status::kSkip,
                                .message = failure->reason});
}

}  // namespace fullwarp
