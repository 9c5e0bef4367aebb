#pragma once

#include <cstddef>
#include <string>
#include <string_view>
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

  std::string_view view(const Run& run) const {
    return std::string_view(text).substr(run.begin, run.end - run.begin);
  }

  void append(std::string_view bytes, Origin origin) {
    if (bytes.empty()) return;
    if (runs.empty() || runs.back().origin != origin) runs.push_back({text.size(), 0, origin});
    text += bytes;
    runs.back().end = text.size();
  }

  void truncate(std::size_t size) {
    text.resize(size);
    while (!runs.empty() && runs.back().begin >= size) runs.pop_back();
    if (!runs.empty()) runs.back().end = size;
  }
};

}  // namespace headrace::text
