// Writes random replies by following masks.
#pragma once

#include <algorithm>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "text/grammar/matcher.h"
#include "text/tokenizer.h"

namespace headrace::text::grammar {

inline std::vector<Token> allowed_tokens(const Matcher& matcher, const Tokenizer& tokenizer) {
  std::vector<std::uint32_t> mask(tokenizer.size() / 32 + 3, ~0U);
  matcher.mask(mask);
  std::vector<Token> tokens;
  for (Token word = 0; word < std::ssize(mask); ++word) {
    for (std::uint32_t bits = mask[word]; bits != 0; bits &= bits - 1)
      tokens.push_back(32 * word + __builtin_ctz(bits));
  }
  return tokens;
}

// Half of the time it leans towards closing what is open, or strings would seldom end.
inline Token pick(const std::vector<Token>& allowed, const std::string& text,
                  const Tokenizer& tokenizer, std::mt19937& random) {
  const std::string closer = "\n</parameter>\n";
  std::size_t begun = closer.size() - 1;
  while (!text.ends_with(closer.substr(0, begun))) --begun;
  std::string wanted = random() % 2 == 0 ? "\"]}\n" : "";
  std::ranges::shuffle(wanted, random);
  if (random() % 8 == 0) wanted = "\\u";
  if (begun > 0 && random() % 16 != 0) wanted.insert(0, 1, closer[begun]);
  for (const char byte : wanted) {
    const std::optional<Token> token = tokenizer.find({&byte, 1});
    if (token && std::ranges::binary_search(allowed, *token)) return *token;
  }
  return allowed[random() % allowed.size()];
}

// Nothing if it has not ended after `most` tokens. Throws at a dead end.
template <class Visit>
std::optional<std::string> random_reply(Matcher& matcher, const Tokenizer& tokenizer, Token end,
                                        int most, std::mt19937& random, const Visit& visit) {
  std::string text;
  for (int i = 0; i < most; ++i) {
    const std::vector<Token> allowed = allowed_tokens(matcher, tokenizer);
    visit(allowed);
    const bool may_end = std::ranges::binary_search(allowed, end);
    if (allowed.empty() || may_end != matcher.complete())
      throw std::logic_error("a dead end after " + text);
    const Token token = may_end && random() % 4 == 0 ? end : pick(allowed, text, tokenizer, random);
    if (token == end) return text;
    matcher.advance(token);
    text += tokenizer.bytes(token);
  }
  return std::nullopt;
}

}  // namespace headrace::text::grammar
