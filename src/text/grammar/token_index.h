#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "text/grammar/cache.h"
#include "text/grammar/lexeme.h"
#include "text/grammar/token_groups.h"
#include "text/grammar/token_trie.h"
#include "text/tokenizer.h"

namespace headrace::text::grammar {

// What the vocabulary can do from one place in a lexeme, whatever surrounds the lexeme.
struct Reach {
  using Siblings = std::span<const TokenTrie::Node>;

  TokenSet inside;  // The tokens that it reads to their end.
  // The rests of the tokens within which it can end. Only these depend on what follows.
  std::vector<Siblings> exits = {};
  const TokenTrie* trie = nullptr;  // Of the exits.

  std::size_t bytes() const { return inside.bytes() + exits.capacity() * sizeof(Siblings); }
};

// A tokenizer's tokens as all of its grammars see them. For any number of threads.
class TokenIndex {
 public:
  TokenIndex(const Tokenizer& tokenizer, std::span<const Token> end_tokens);

  std::size_t size() const { return size_; }
  std::span<const Token> end_tokens() const { return end_tokens_; }
  bool is_end(Token token) const;

  // Empty for a token that is never text: an added one, an end token or a gap.
  std::string_view text(Token token) const;

  std::shared_ptr<const Reach> reach(const Lexeme& lexeme, const Lexeme::Cursor& cursor) const;

  // Works out the costliest masks that a reply is likely to meet, so that the engine's thread
  // need not.
  void prepare(std::span<const Lexeme> lexemes) const;

 private:
  std::vector<Spelled> sorted_tokens() const;
  Reach find_reach(const Lexeme& lexeme, const Lexeme::Cursor& cursor) const;

  const Tokenizer& tokenizer_;
  std::vector<Token> end_tokens_;
  std::size_t size_;
  std::uint32_t longest_ = 0;  // In bytes.
  std::vector<Spelled> plain_;
  TokenTrie all_{{}};
  TokenTrie not_plain_{{}};
  mutable Cache<Reach> reaches_{kMaskCacheBytes};
  mutable Cache<TokenGroups> groups_{kGroupCacheBytes};
};

}  // namespace headrace::text::grammar
