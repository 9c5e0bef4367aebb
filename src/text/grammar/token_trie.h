#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace headrace::text::grammar {

inline constexpr Token kNoToken = -1;

struct Spelled {
  std::string_view bytes;
  Token token;
};

class TokenTrie {
 public:
  struct Node {
    std::uint32_t first_child = 0;
    std::uint32_t child_count : 24 = 0;
    std::uint32_t byte : 8 = 0;
    Token token = kNoToken;
  };

  // The tokens are sorted by their bytes, and none is empty.
  explicit TokenTrie(std::span<const Spelled> tokens);

  std::span<const Node> top() const { return children(nodes_[0]); }
  std::span<const Node> children(const Node& node) const {
    return {nodes_.data() + node.first_child, node.child_count};
  }

 private:
  void add_children(std::size_t parent, std::span<const Spelled> tokens, std::size_t depth);

  std::vector<Node> nodes_;
};

// A list while it is small, and a bit for each token of the vocabulary once that is quicker.
class TokenSet {
 public:
  explicit TokenSet(std::size_t vocabulary) : words_((vocabulary + 63) / 64) {}

  void add(Token token) {
    if (bits_.empty()) {
      list_.push_back(token);
      if (list_.size() > words_ / 4) spread();
    } else {
      bits_[token / 64] |= std::uint64_t{1} << token % 64;
    }
  }

  void add(const TokenSet& other);
  // Adds those that it lacks and removes those that it has.
  void toggle(const TokenSet& other);

  bool empty() const;
  std::size_t dense_bytes() const { return 8 * words_; }
  std::size_t bytes() const { return 4 * list_.capacity() + 8 * bits_.size(); }

  // Clears the bit of each token that is not in the set.
  void mask(std::span<std::uint32_t> allowed) const;

 private:
  void spread();

  std::size_t words_;
  std::vector<Token> list_;
  std::vector<std::uint64_t> bits_;
};

}  // namespace headrace::text::grammar
