#include "server/custom_input.h"

#include <gtest/gtest.h>

#include <string>
#include <string_view>
#include <utility>

namespace headrace::server {
namespace {

std::string input_of(std::string_view arguments, std::size_t piece_size) {
  CustomInput input;
  std::string text;
  for (std::size_t at = 0; at < arguments.size(); at += piece_size) {
    text += input.feed(arguments.substr(at, piece_size));
  }
  return text + input.finish();
}

TEST(CustomInput, IsTheSameHoweverTheArgumentsAreCut) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"({"input":"a\n\t\"b\"\\n\/"})", "a\n\t\"b\"\\n/"},
      {R"( { "input" : "\u0001\u00e9\ud83d\udc4b" , "longer": "abcdefghij"})", "\x01é👋"},
      {R"({"input":"\ud83d\n\udc4b\ud83d\u0041\ud83d"})", "\uFFFD\n\uFFFD\uFFFDA\uFFFD"},
      {R"({"longer":"abcdef","input":"a"})", "a"},
      {R"({"path":"a","patch":"b\nc"})", "b\nc"},
      {R"({"input":[1,2]})", "[1,2]"},
      {R"({"input":"cut \u00)", "cut "},
      {R"({"patch":"cut)", ""},
      {"{}", ""}};
  for (const auto& [arguments, expected] : cases) {
    for (std::size_t size = 1; size <= arguments.size(); ++size) {
      EXPECT_EQ(input_of(arguments, size), expected) << arguments << " in pieces of " << size;
    }
  }
}

TEST(CustomInput, IsGivenAsItIsWritten) {
  CustomInput input;
  EXPECT_EQ(input.feed(R"({"input":"a\)"), "a");
  EXPECT_EQ(input.feed("nb"), "\nb");
}

}  // namespace
}  // namespace headrace::server
