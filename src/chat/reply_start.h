#pragma once

#include <cstdint>

namespace headrace::chat {

// Where the prompt leaves the model.
enum class ReplyStart : std::uint8_t {
  undecided,  // It may open a thought itself, before anything else.
  reasoning,
  content,
};

}  // namespace headrace::chat
