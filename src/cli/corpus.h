// Text for measuring a model: reading it, and cutting it into windows.
#pragma once

#include <algorithm>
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

// At most `most` items from all over the list, whose start may be of one kind.
template <class Item>
std::vector<Item> spread_sample(const std::vector<Item>& all, std::size_t most) {
  const std::size_t count = std::min(all.size(), most);
  std::vector<Item> sample;
  for (std::size_t i = 0; i < count; ++i) sample.push_back(all[i * all.size() / count]);
  return sample;
}

}  // namespace headrace::cli
