#include "text/grammar/token_trie.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace headrace::text::grammar {

TokenTrie::TokenTrie(std::span<const Spelled> tokens) : nodes_(1) { add_children(0, tokens, 0); }

void TokenTrie::add_children(std::size_t parent, std::span<const Spelled> tokens,
                             std::size_t depth) {
  const std::size_t first = nodes_.size();
  std::vector<std::span<const Spelled>> below;
  while (!tokens.empty()) {
    const char byte = tokens[0].bytes[depth];
    const bool ends_here = tokens[0].bytes.size() == depth + 1;
    // A second token with the same bytes gets a node of its own.
    std::size_t size = 1;
    while (size < tokens.size() && tokens[size].bytes[depth] == byte &&
           tokens[size].bytes.size() > depth + 1)
      ++size;
    nodes_.push_back(
        {.byte = static_cast<std::uint8_t>(byte), .token = ends_here ? tokens[0].token : kNoToken});
    below.push_back(tokens.first(size).subspan(ends_here ? 1 : 0));
    tokens = tokens.subspan(size);
  }
  nodes_[parent].first_child = static_cast<std::uint32_t>(first);
  nodes_[parent].child_count = static_cast<std::uint32_t>(below.size());
  for (std::size_t i = 0; i < below.size(); ++i) add_children(first + i, below[i], depth + 1);
}

void TokenSet::spread() {
  bits_.resize(words_);
  for (const Token token : std::exchange(list_, {})) add(token);
}

void TokenSet::add(const TokenSet& other) {
  if (bits_.empty() && !other.bits_.empty()) {
    bits_ = other.bits_;
    for (const Token token : std::exchange(list_, {})) add(token);
    return;
  }
  for (const Token token : other.list_) add(token);
  std::ranges::transform(other.bits_, bits_, bits_.begin(), std::bit_or());
}

void TokenSet::toggle(const TokenSet& other) {
  if (bits_.empty()) spread();
  for (const Token token : other.list_) bits_[token / 64] ^= std::uint64_t{1} << token % 64;
  std::ranges::transform(other.bits_, bits_, bits_.begin(), std::bit_xor());
}

bool TokenSet::empty() const {
  return list_.empty() && std::ranges::all_of(bits_, [](std::uint64_t word) { return word == 0; });
}

void TokenSet::mask(std::span<std::uint32_t> allowed) const {
  if (bits_.empty()) {
    std::vector<Token> kept;
    for (const Token token : list_) {
      if (token / 32 < std::ssize(allowed) && (allowed[token / 32] >> token % 32 & 1) != 0)
        kept.push_back(token);
    }
    std::ranges::fill(allowed, 0);
    for (const Token token : kept) allowed[token / 32] |= 1U << token % 32;
    return;
  }
  const std::size_t shared = std::min(allowed.size(), 2 * words_);
  for (std::size_t i = 0; i < shared / 2; ++i) {
    allowed[2 * i] &= static_cast<std::uint32_t>(bits_[i]);
    allowed[2 * i + 1] &= static_cast<std::uint32_t>(bits_[i] >> 32);
  }
  if (shared % 2 == 1) allowed[shared - 1] &= static_cast<std::uint32_t>(bits_[shared / 2]);
  std::ranges::fill(allowed.subspan(shared), 0);
}

}  // namespace headrace::text::grammar
