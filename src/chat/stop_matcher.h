#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::chat {

inline constexpr std::size_t kMaxStopStrings = 64;
inline constexpr std::size_t kMaxStopBytes = 1024;

// Ends a stream before the stop string that is completed first (the longest, if several are at
// once). Takes time linear in the stream, and how the stream is cut does not matter.
class StopMatcher {
 public:
  // Empty strings are ignored.
  explicit StopMatcher(std::span<const std::string> stops);

  // Returns the text that can no longer be part of a stop string.
  std::string feed(std::string_view text);

  // Returns the text that was held back. Any text after this is a new stream.
  std::string finish();

  bool holds(std::string_view stop) const;
  bool stopped() const { return !stop_.empty(); }

  // The string that ended the stream.
  const std::string& stop() const { return stop_; }

 private:
  // Knuth, Morris and Pratt's search.
  struct Pattern {
    std::string text;
    std::vector<std::size_t> border;  // By prefix length: its longest proper prefix and suffix.
    std::size_t matched = 0;

    void advance(char byte);
  };

  std::vector<Pattern> patterns_;
  std::string held_;
  std::string stop_;
};

}  // namespace headrace::chat
