#include "base/failure.hpp"

#include <new>
#include <system_error>

#include "base/record_fields.hpp"
#include "fullwarp/core/error.hpp"

namespace fullwarp {

std::optional<Failure> attempt(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const OutOfMemory& error) {
    return Failure{records::status::kOutOfMemory, error.what()};
  } catch (const std::bad_alloc&) {
    return Failure{records::status::kOutOfMemory, "the host is out of memory"};
  } catch (const Unsupported& error) {
    return Failure{records::status::kUnsupported, error.what()};
  } catch (const Error& error) {
    return Failure{records::status::kError, error.what()};
  } catch (const std::system_error& error) {
    // A thread that cannot start, or a folder that cannot be read.
    return Failure{records::status::kError, error.what()};
  }
}

}  // namespace fullwarp
