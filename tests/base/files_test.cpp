#include "base/files.hpp"

#include "base/temporary_folder.hpp"
#include "support/expect.hpp"

namespace fullwarp {
namespace {

namespace fs = std::filesystem;

TEST(ReplacedFile, AnUnfinishedWriteKeepsTheOldFileAndLeavesNothing) {
  const TemporaryFolder folder;
  folder.put("report", "old");
  ReplacedFile(folder.path() / "report").write("half of the new");
  EXPECT_EQ(read_file(folder.path() / "report", 100), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(ReplacedFile, KeepsALinkAndThePermissions) {
  const TemporaryFolder folder;
  folder.put("target", "old");
  fs::permissions(folder.path() / "target", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("target", folder.path() / "link");
  write_file(folder.path() / "link", "new");
  EXPECT_EQ(read_file(folder.path() / "target", 100), "new");
  EXPECT_EQ(fs::status(folder.path() / "target").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST(Files, ErrorsNameThePathAndTheCause) {
  const TemporaryFolder folder;
  folder.put("big", "12345");
  EXPECT_THAT(message_of([&] { return read_file(folder.path() / "absent", 9); }),
              HasSubstr("absent: cannot read it: No such file"));
  EXPECT_THAT(message_of([&] { return read_file(folder.path(), 9); }), HasSubstr("Is a directory"));
  EXPECT_THAT(message_of([&] { return read_file(folder.path() / "big", 4); }), HasSubstr("limit of 4 B"));
  EXPECT_THAT(message_of([&] { require_writable(folder.path() / "absent/x"); }),
              HasSubstr("absent/x: cannot write it"));
  EXPECT_THAT(message_of([] { write_file("/dev/full", "x"); }), HasSubstr("No space left"));
}

}  // namespace
}  // namespace fullwarp
