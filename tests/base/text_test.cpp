#include "base/text.hpp"

#include "base/device_name.hpp"
#include "base/number.hpp"
#include "base/text_file.hpp"
#include "base/units.hpp"
#include "support/expect.hpp"

namespace fullwarp {
namespace {

using namespace std::string_literals;

TEST(Text, AShellsPromptIsToldFromACommand) {
  for (const char* pasted :
       {"$ a b", "me@box:~/x$ a b", "root@box:/# a b", "(env) me@box:~$ a b", "[me@box x]$ a b"})
    EXPECT_EQ(after_prompt(pasted), "a b") << pasted;
  for (const char* typed :
       {"$RUN a", "# a comment", "scp me@box:a . # copy", "echo $ a", "TO=me@box:a$ b", "[ a@b ]# c", ""})
    EXPECT_EQ(after_prompt(typed), std::nullopt) << typed;
}

TEST(Units, DurationsAreReadAsPeopleTypeThem) {
  EXPECT_EQ(parse_duration("10s").count(), 10);
  EXPECT_EQ(parse_duration("1.5m").count(), 90);
  EXPECT_DOUBLE_EQ(parse_duration(" 250 ms").count(), 0.25);
  for (const char* wrong : {"", "10", "s", "-1s", "1,5s", "nans", "infs", "1e400s", "3 weeks"}) {
    EXPECT_THAT(message_of([&] { return parse_duration(wrong); }), HasSubstr("is not a duration")) << wrong;
  }
}

TEST(Units, CountsAreWholeAndMayEndInK) {
  EXPECT_EQ(parse_count("4k"), 4096);
  EXPECT_EQ(parse_count("0"), 0);
  for (const char* wrong : {"", "1.5", "-1", "1e3", "0x10", "9223372036854775807k", "99999999999999999999"}) {
    EXPECT_THAT(message_of([&] { return parse_count(wrong); }), HasSubstr("is not a whole number")) << wrong;
  }
}

TEST(Units, SizesAreExact) {
  EXPECT_EQ(parse_bytes("2.01kB"), 2010U);
  EXPECT_EQ(parse_bytes("4.1 MB"), 4'100'000U);
  EXPECT_EQ(parse_bytes("1.5GiB"), 3 * kGiB / 2);
  EXPECT_EQ(parse_bytes("0.1KiB"), 102U);
}

TEST(Units, FiguresKeepThreeDigits) {
  EXPECT_EQ(format_figure(0.012345), "0.0123");
  EXPECT_EQ(format_figure(9.9996), "10.0");
  EXPECT_EQ(format_figure(3352.3), "3352");
  EXPECT_EQ(format_duration(Seconds(10.24e-6)), "10.2 µs");
  EXPECT_EQ(format_duration(Seconds(0.99996e-3)), "1.00 ms");
  EXPECT_EQ(format_bytes(81559 * kMiB), "79.6 GiB");
}

TEST(DeviceName, RoundTripsAndRefusesTheRest) {
  for (const char* name : {"cpu", "cuda:0", "cuda:12"}) EXPECT_EQ(name_of(parse_device(name)), name);
  EXPECT_EQ(parse_device("CUDA"), Device::cuda(0));
  for (const char* wrong : {"gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda0"}) {
    EXPECT_THAT(message_of([&] { return parse_device(wrong); }), HasSubstr("unknown device")) << wrong;
  }
}

TEST(Text, NothingThatATerminalActsOnIsPrintable) {
  EXPECT_EQ(printable("a\x1b[31m\n\xff µ \xc2\x9b"), "a\\u001b[31m\\n\\xff µ \\u009b");
  EXPECT_EQ(printable("cut \xe2\x82"), "cut \\xe2\\x82");
}

TEST(Text, ACommandLineCanBePastedBack) {
  EXPECT_EQ(shell_line(std::vector{"--seq=1,2"s, "my file"s, "it's"s, ""s}),
            R"(--seq=1,2 'my file' 'it'\''s' '')");
}

TEST(Text, FilesFromWindowsEditorsBecomeUtf8) {
  EXPECT_EQ(decode_text("\xef\xbb\xbfµ"), "µ");
  EXPECT_EQ(decode_text("\xff\xfe\xb5\0x\0"s), "µx");
  EXPECT_EQ(decode_text("\xfe\xff\0\xb5\0x"s), "µx");
  EXPECT_EQ(decode_text("\xff\xfe\x3d\xd8\x00\xde\r\0\n\0x"s), "\U0001f600\n");
}

TEST(Text, EveryLineEndsAlikeAndStartsWithoutAMark) {
  EXPECT_EQ(decode_text("a\r\nb\rc\r\r\n\ufeffd\n\r\ne\ufeff\r"), "a\nb\nc\nd\n\ne\ufeff\n");
}

TEST(Text, WhatIsNotTextIsRefusedWithItsCause) {
  for (const auto& [bytes, cause] : {std::pair("a\nb\0"s, "f:2: it is not text. The line has zero bytes"),
                                     {"\xff\xfe\x00\xdcx\0"s, "save the file as UTF-8"},
                                     {"\x1f\x8b\x08\0"s, "gunzip"},
                                     {"PK\x03\x04\x14\0"s, "workbook"}})
    EXPECT_THAT(message_of([input = bytes] { return require_text(input, "f"); }), HasSubstr(cause));
}

TEST(Number, IsReadWithTheDecimalMarkThatIsGiven) {
  EXPECT_EQ(parse_number("1,500", '.'), 1500);
  EXPECT_EQ(parse_number("1,500", ','), 1.5);
  EXPECT_EQ(parse_number("-1\u202f234\u202f567,25", ','), -1234567.25);
  for (const char* wrong : {"", " 1", "0,500", "1,200E+03", "1,50", ",500", "1,500,", "1234,500", "1.234,5",
                            "1,234 567", "1e999"})
    EXPECT_EQ(parse_number(wrong, '.'), std::nullopt) << wrong;
}

}  // namespace
}  // namespace fullwarp
