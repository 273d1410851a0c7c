#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "fullwarp/core/error.hpp"

namespace fullwarp {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

/// The message of the `Thrown` that `work` throws. Any other outcome gives text that no test expects.
template <class Thrown = InvalidInput, class Work>
std::string message_of(const Work& work) {
  try {
    static_cast<void>(work());
  } catch (const Thrown& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace fullwarp
