#pragma once

#include <stdexcept>

namespace fullwarp {

/// The base of everything that the library throws. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument or a file is wrong, on any machine.
class InvalidInput : public Error {
 public:
  using Error::Error;
};

/// The request is valid, but this back end, device or build cannot serve it. Nothing ran in its place.
class Unsupported : public Error {
 public:
  using Error::Error;
};

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// The driver or one of NVIDIA's libraries reported a failure.
class DeviceError : public Error {
 public:
  using Error::Error;
};

}  // namespace fullwarp
