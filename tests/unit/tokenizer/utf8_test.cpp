#include "text/utf8.h"

#include <gtest/gtest.h>

#include <random>
#include <string>

namespace headrace::text {
namespace {

TEST(Utf8, EveryScalarValueRoundTripsAndNoSurrogateDoes) {
  for (char32_t code_point = 0; code_point <= 0x10FFFF; ++code_point) {
    std::string bytes;
    append_utf8(code_point, bytes);
    const bool surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
    ASSERT_EQ(is_valid_utf8(bytes), !surrogate);
    ASSERT_EQ(first_utf8_sequence(bytes).code_point,
              surrogate ? kReplacementCharacter : code_point);
  }
}

// The expected strings are those of Python's bytes.decode(errors="replace").
TEST(Utf8, RepairsAsPythonDoes) {
  EXPECT_EQ(repair_utf8("é你👋"), "é你👋");
  EXPECT_EQ(repair_utf8("\xE4\xBD"), "\uFFFD");
  EXPECT_EQ(repair_utf8("\xF0\x9F\x91x"), "\uFFFDx");
  EXPECT_EQ(repair_utf8("\x80\xBF"), "\uFFFD\uFFFD");
  EXPECT_EQ(repair_utf8("\xC0\xAF"), "\uFFFD\uFFFD");
  EXPECT_EQ(repair_utf8("\xE0\x80\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(repair_utf8("\xED\xA0\x80"), "\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(repair_utf8("\xF4\x90\x80\x80"), "\uFFFD\uFFFD\uFFFD\uFFFD");
  EXPECT_EQ(repair_utf8("\xE4\xBD\xE4\xBD\xA0\xFF"), "\uFFFD你\uFFFD");
}

TEST(Utf8Decoder, HoldsBackOnlyWhatCouldStillBeCompleted) {
  Utf8Decoder decoder;
  EXPECT_EQ(decoder.feed("a\xE4"), "a");
  EXPECT_EQ(decoder.feed("\xBD"), "");
  EXPECT_EQ(decoder.feed("\xA0\xFF"), "你\uFFFD");
  EXPECT_EQ(decoder.feed("\xF0\x9F"), "");
  EXPECT_EQ(decoder.finish(), "\uFFFD");
  EXPECT_EQ(decoder.finish(), "");
}

TEST(Utf8Decoder, PiecesJoinToTheWholeHoweverItIsCut) {
  const std::string alphabet = "a\x80\x90\xA0\xBF\xC2\xE0\xE4\xED\xF0\xF4\xFF";
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    Utf8Decoder decoder;
    std::string whole;
    std::string joined;
    for (int pieces = 0; pieces < 6; ++pieces) {
      std::string piece(random() % 4, ' ');
      for (char& byte : piece) byte = alphabet[random() % alphabet.size()];
      whole += piece;
      const std::string out = decoder.feed(piece);
      ASSERT_TRUE(is_valid_utf8(out));
      joined += out;
    }
    ASSERT_EQ(joined + decoder.finish(), repair_utf8(whole));
  }
}

}  // namespace
}  // namespace headrace::text
