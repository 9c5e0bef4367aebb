#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/tokenizer_spec.h"

namespace headrace::text {

// Every token's bytes in one block, and an index from bytes to the tokens that BPE can produce.
class Vocabulary {
 public:
  explicit Vocabulary(const TokenizerSpec& spec);

  std::size_t size() const { return offsets_.size() - 1; }

  // Empty for an id that is not a token.
  std::string_view bytes(Token token) const;

  // Looks in spec.tokens only. Of two with the same bytes, finds the first.
  std::optional<Token> find(std::string_view bytes) const;

 private:
  // The slot that holds the token with these bytes, or the free one where it would go.
  std::size_t slot_of(std::string_view bytes) const;

  std::string block_;
  std::vector<std::uint32_t> offsets_;
  std::vector<Token> slots_;
};

}  // namespace headrace::text
