#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer_spec.h"
#include "text/vocabulary.h"

namespace headrace::text {

// Merges a piece's bytes, the pair of lowest rank first and the leftmost on a tie.
class Bpe {
 public:
  // Memory that one thread reuses from piece to piece.
  class Scratch {
    friend class Bpe;

    // A link in the list of the piece's tokens, with what it and the next would merge into.
    struct Symbol {
      Token token;
      Token merged;
      std::uint32_t rank;
      std::uint32_t previous;
      std::uint32_t next;
    };

    std::vector<Symbol> symbols_;
    // A heap of rank and position, in one integer so that they compare at once.
    std::vector<std::uint64_t> candidates_;
  };

  Bpe(const TokenizerSpec& spec, const Vocabulary& vocabulary);

  // Appends the tokens, in time n log n. A byte that has no token is dropped, as `tokenizers` does.
  void encode(std::string_view piece, Scratch& scratch, std::vector<Token>& out) const;

  // No more than the count that encode would give, in linear time and no memory.
  std::size_t fewest_tokens(std::string_view piece) const;

 private:
  static constexpr std::uint32_t kNone = std::numeric_limits<std::uint32_t>::max();

  struct Merge {
    Token left = 0;
    Token right = 0;
    Token merged = 0;
    std::uint32_t rank = kNone;
  };

  // The slot that holds the pair, or the free one where it would go.
  std::size_t slot_of(Token left, Token right) const;

  // Looks up the pair that starts at `position`, and queues it if it merges.
  void consider(std::uint32_t position, Scratch& scratch) const;

  std::array<std::optional<Token>, 256> byte_tokens_;
  // The least part of a token that a byte can be: one over the size of the longest that holds it.
  std::array<double, 256> byte_shares_{};
  std::vector<Merge> slots_;
};

}  // namespace headrace::text
