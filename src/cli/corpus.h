// Text for measuring a model: reading it, and cutting it into windows.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer.h"

namespace headrace::cli {

// The file's text with plain line ends. Throws an Error unless it is UTF-8.
std::string read_corpus(const std::filesystem::path& path);

// At most `most` windows of 2 to `size` tokens, which do not overlap. Each starts with the
// tokenizer's `prefix`, such as BOS. `source` is named if the text is too short for any.
std::vector<std::vector<Token>> cut_into_windows(const text::Tokenizer& tokenizer,
                                                 std::span<const Token> prefix,
                                                 std::string_view text, std::string_view source,
                                                 int size, int most);

}  // namespace headrace::cli
