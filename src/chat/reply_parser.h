#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "chat/reply_text.h"

namespace headrace::chat {

inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";

// Where the prompt leaves the model.
enum class ReplyStart : std::uint8_t {
  undecided,  // It may open a thought itself, before anything else.
  reasoning,
  content,
};

bool operator==(const ReplyText&) const = default;
};

// Separates a thought from the answer, for streamed and whole replies alike: it reads one byte at
// a time, so how the output is cut cannot matter. It drops the tags, the whitespace around the
// thought, and the line ends between the thought and the answer.
class ReplyParser {
 public:
  explicit ReplyParser(ReplyStart start);

  // Appends to `out` what is now certain.
  void feed(std::string_view output, ReplyText& out);

  // Appends what was held back as the possible start of a tag.
  void finish(ReplyText& out);

  bool in_thought() const { return state_ == State::thought_start || state_ == State::thought; }

 private:
  enum class State : std::uint8_t { undecided, thought_start, thought, answer_start, answer };

  void read_undecided(char byte, ReplyText& out);
  void read_thought(char byte, ReplyText& out);
  void match(char byte, std::string_view tag, State after);
  void release(std::string& out);

  State state_;
  std::string held_;  // Whitespace, then the first `matched_` bytes of a tag.
  std::size_t matched_ = 0;
};

}  // namespace headrace::chat
