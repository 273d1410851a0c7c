#include "base/run_part.hpp"

#include <system_error>

#include "base/run_records.hpp"
#include "support/expect.hpp"

namespace fullwarp {
namespace {

TEST(Section, WhatTheSystemRefusesIsAnErrorAndWhatCannotRunHereASkip) {
  Recorder recorder;
  run_part("threads", recorder, [] { throw std::system_error(EAGAIN, std::generic_category()); });
  run_part("gpu", recorder, [] { throw Unsupported("there is none"); });
  const std::vector<records::Finding> findings = recorder.run().all<records::Finding>();
  ASSERT_EQ(findings.size(), 2U);
  EXPECT_EQ(findings[0].status, "error");
  EXPECT_EQ(findings[0].message, "Resource temporarily unavailable");
  EXPECT_EQ(findings[1].status, "skip");
}

}  // namespace
}  // namespace fullwarp
