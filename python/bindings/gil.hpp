#pragma once

#include <Python.h>
#include <unistd.h>

#include <exception>

// Python ends a daemon thread that asks for the GIL during its shutdown by unwinding it, which would abort
// the process from a C++ destructor. These park the thread instead, as Python 3.14 does itself.
namespace fullwarp::python {

template <class Take>
auto take_gil_or_park(Take take) noexcept {
  try {
    return take();
  } catch (...) {
    while (true) ::pause();
  }
}

/// glibc unwinds a thread with the system's unwinder, and ours, which is linked in, aborts if that is the
/// first that it hears of.
inline void ready_unwinder() {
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
    take_gil_or_park([&] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

class WithGil {
 public:
  WithGil() : state_(take_gil_or_park([] { return PyGILState_Ensure(); })) {}
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace fullwarp::python
