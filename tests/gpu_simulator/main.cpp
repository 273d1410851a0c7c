#include <gtest/gtest.h>

int main(int argc, char** argv) {
  GTEST_FLAG_SET(filter, "Gpu*:Simulator*");
  ::testing::InitGoogleTest(&argc, argv);
  // These need cuBLAS, graphs, or a stream that runs while the host goes on.
  const std::string filter = GTEST_FLAG_GET(filter);
  GTEST_FLAG_SET(filter, filter + (filter.find('-') == std::string::npos ? "-" : ":") +
                             "*/math_*:GpuMath.*:*/GpuCall.*");
  return RUN_ALL_TESTS();
}
