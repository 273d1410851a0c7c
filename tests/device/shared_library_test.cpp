#include "device/gpu/shared_library.hpp"

#include "base/temporary_folder.hpp"
#include "support/expect.hpp"

namespace fullwarp::gpu {
namespace {

TEST(SharedLibrary, OneThatIsThereButBrokenIsNamedByItsPath) {
  const TemporaryFolder folder;
  folder.put("libbroken.so", "not a library");
  EXPECT_THAT(
      message_of<Unsupported>([&] { return SharedLibrary("libbroken.so", {folder.path(), "/no/such"}); }),
      HasSubstr(folder.path() / "libbroken.so"));
}

}  // namespace
}  // namespace fullwarp::gpu
