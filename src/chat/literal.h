// Values as a model spells them: JSON, or Python's literals.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace headrace::chat {

// Leaves room for what a response wraps around a value, within the depth that a request may have.
inline constexpr int kMaxLiteralDepth = 100;

// The longest escape: a surrogate pair.
inline constexpr std::size_t kMaxEscapeBytes = 12;

// Compact JSON for a text that is one literal, with its numbers spelled as they were.
std::optional<std::string> literal_to_json(std::string_view text);

// Appends what the escape at the start of `text` means, and returns its size. A backslash that
// escapes nothing is itself, and half of a surrogate pair is U+FFFD.
std::size_t read_escape(std::string_view text, std::string& out);

}  // namespace headrace::chat
