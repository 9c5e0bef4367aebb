#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "engine/thinning/translator.h"
#include "text/tokenizer.h"

namespace headrace::chat {

// Passes ids on if two tokenizers agree. Otherwise it encodes the tokens' bytes anew.
class DraftTranslator final : public engine::Translator {
 public:
  // `model` must outlive it. The draft model has `draft_rows` embeddings.
  DraftTranslator(const text::Tokenizer& model, const text::TokenizerSpec& draft, int draft_rows);

  bool same_tokens() const { return same_tokens_; }
  // The draft's ids from here up are padding, or have no embedding.
  int token_count() const { return token_count_; }

  engine::Translation translate(std::span<const Token> tokens) const override;

 private:
  std::optional<Token> counterpart(Token token) const;
  void add_text(std::span<const Token> run, engine::Translation& out) const;
  std::vector<Token> encode(std::span<const Token> run) const;
  std::size_t next_cut(std::span<const Token> run) const;
  void align(std::span<const Token> run, std::span<const Token> encoded,
             engine::Translation& out) const;

  const text::Tokenizer& model_;
  text::Tokenizer draft_;
  std::vector<Token> draft_prefix_;
  int token_count_;
  bool same_tokens_;
};

}  // namespace headrace::chat
