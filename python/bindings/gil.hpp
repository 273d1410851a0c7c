#pragma once

#include <Python.h>
#include <unistd.h>

#include <exception>

// Python ends a daemon thread that asks for the GIL during its shutdown by unwinding it, which would abort
// the process from a C++ destructor. These block the thread for good instead, as Python 3.14 does itself.
namespace fullwarp::python {

template <class Take>
auto take_gil_or_block(Take take) noexcept {
  try {
    return take();
  } catch (...) {
    while (true) ::pause();
  }
}

/// glibc ends a thread with the system's unwinder. Our statically linked one then aborts, unless it has
/// handled an exception before.
inline void initialize_unwinder() {
  try {
    throw std::exception();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    take_gil_or_block([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

class WithGil {
 public:
  WithGil() : state_(take_gil_or_block([] { return PyGILState_Ensure(); })) {}
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace fullwarp::python
