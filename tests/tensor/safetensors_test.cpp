// tests/python/test_safetensors.py checks the same code against the safetensors package.
#include "tensor/safetensors.hpp"

#include <array>
#include <cstring>
#include <random>

#include "base/temporary_folder.hpp"
#include "support/expect.hpp"
#include "tensor/random.hpp"

namespace fullwarp::safetensors {
namespace {

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& dtype = "F32") {
  return "\"" + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
         offsets + "]}";
}

std::string header_complaint(const std::string& entries, std::uint64_t data_bytes) {
  return message_of([&] { return parse_header("{" + entries + "}", data_bytes); });
}

TEST(Safetensors, EachBreachOfTheFormatIsNamed) {
  const std::string a = entry("a", "2", "0,8");
  EXPECT_THAT(header_complaint(a, 7), HasSubstr("truncated"));
  EXPECT_THAT(header_complaint(a, 9), HasSubstr("1 bytes follow"));
  EXPECT_THAT(header_complaint(a + "," + a, 8), HasSubstr("appears twice"));
  EXPECT_THAT(header_complaint(a + "," + entry("b", "2", "4,12"), 12), HasSubstr("overlaps"));
  EXPECT_THAT(header_complaint(a + "," + entry("b", "1", "12,16"), 16), HasSubstr("hole"));
  EXPECT_THAT(header_complaint(entry("a", "3", "0,8"), 8),
              HasSubstr("tensor \"a\": its shape and dtype need 12 bytes"));
  EXPECT_THAT(header_complaint(entry("a", "-2", "0,8"), 8), HasSubstr("`shape`"));
  EXPECT_THAT(header_complaint(entry("a", "2", "8,0"), 8), HasSubstr("`data_offsets`"));
  EXPECT_THAT(header_complaint(entry("a", "4294967296,4294967296", "0,0"), 0), HasSubstr("overflows"));
  EXPECT_THAT(header_complaint(R"("__metadata__":{"n":1})", 0), HasSubstr("only strings"));
  EXPECT_THAT(header_complaint(R"("a":3)", 0), HasSubstr("no dtype"));
}

TEST(Safetensors, ADtypeThatWeLackDoesNotSpoilItsNeighbours) {
  const FileHeader header =
      parse_header("{" + entry("a", "2", "0,8") + "," + entry("b", "5", "8,9", "F1_NEW") + "}  ", 9);
  EXPECT_EQ(header.tensors.at("a").end, 8U);
}

class SavedFile : public ::testing::Test {
 protected:
  SavedFile() {
    write(path(), {{"matrix", matrix_.view()}, {"scalar", scalar_.view()}, {"empty", empty_.view()}},
          {{"note", "µ"}});
  }

  [[nodiscard]] std::filesystem::path path() const { return folder_.path() / "t.safetensors"; }
  void overwrite(std::string_view bytes) const { folder_.put("t.safetensors", bytes); }
  [[nodiscard]] const OwnedTensor& matrix() const { return matrix_; }

 private:
  TemporaryFolder folder_;
  OwnedTensor matrix_ = random_normal(DType::bf16, {3, 5}, 0);
  OwnedTensor scalar_ = random_normal(DType::fp32, {}, 0);
  OwnedTensor empty_{DType::fp16, {4, 0}};
};

TEST_F(SavedFile, ReadsBackWithScalarsAndEmptyTensors) {
  const Reader reader(path());
  const OwnedTensor read = reader.read("matrix");
  EXPECT_EQ(read.view().dtype, DType::bf16);
  EXPECT_TRUE(read.view().shape == matrix().view().shape);
  EXPECT_EQ(std::memcmp(read.view().data, matrix().view().data, matrix().bytes()), 0);
  EXPECT_EQ(reader.read("scalar").bytes(), 4U);
  EXPECT_EQ(reader.read("empty").bytes(), 0U);
  EXPECT_EQ(reader.header().metadata.at("note"), "µ");
  EXPECT_THAT(message_of([&] { return reader.read("k"); }),
              HasSubstr(R"(no tensor "k"; it holds "empty", "matrix", "scalar")"));
}

TEST_F(SavedFile, TakesAnyDtypeAndStrides) {
  const std::array<std::int8_t, 6> rows{1, 2, 3, 4, 5, 6};
  write(path(), {{"columns", {rows.data(), DType::int8, Device::cpu(), {3, 2}, {1, 3}}}});
  const Reader reader(path());
  EXPECT_EQ(reader.describe("columns").dtype, DType::int8);
  EXPECT_EQ(reader.read_bytes(reader.header().tensors.at("columns")), "\1\4\2\5\3\6");
  EXPECT_THAT(message_of([&] { return reader.read("columns"); }), HasSubstr("Save it as F16, BF16 or F32"));
  EXPECT_THROW(write(path(), {{"x", {nullptr, DType::named("complex128"), Device::cpu(), {0}}}}),
               Unsupported);
}

TEST_F(SavedFile, CutAtAnyByteIsCalledTruncated) {
  const std::string whole = read_file(path(), 4096);
  for (std::size_t size = 0; size < whole.size(); ++size) {
    overwrite(whole.substr(0, size));
    ASSERT_THAT(message_of([&] { return Reader(path()); }), HasSubstr("t.safetensors: it is truncated"))
        << size;
  }
}

TEST_F(SavedFile, WithAnyByteChangedIsRefusedOrKeepsItsSizes) {
  const std::string whole = read_file(path(), 4096);
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string changed = whole;
    changed[random() % changed.size()] = static_cast<char>(random());
    overwrite(changed);
    try {
      ASSERT_EQ(Reader(path()).read("matrix").bytes(), matrix().bytes());
    } catch (const InvalidInput&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace fullwarp::safetensors
