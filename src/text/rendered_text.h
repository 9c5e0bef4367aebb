#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace headrace::text {

// Where a byte of a prompt came from: the template, or a number from 0 up that the caller chose,
// such as a message's index. Only the template's own bytes may spell a control token.
using Origin = int;
inline constexpr Origin kFromTemplate = -1;

// The bytes [begin, end) of a text.
struct Run {
  std::size_t begin = 0;
  std::size_t end = 0;
  Origin origin = kFromTemplate;

  bool operator==(const Run&) const = default;
};

// The runs tile the text in order. None is empty, and neighbours differ in origin.
struct RenderedText {
  std::string text;
  std::vector<Run> runs;
};

}  // namespace headrace::text
