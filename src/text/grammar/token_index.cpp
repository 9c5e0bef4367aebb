#include "text/grammar/token_index.h"

#include <algorithm>
#include <array>

namespace headrace::text::grammar {
namespace {

// With fewer characters to begin with, a walk of the trie is soon over.
constexpr std::size_t kManyCharacters = 24;

constexpr int kPreparedPerLexeme = 12;
constexpr int kPreparedPerGrammar = 32;

bool is_wide(const Lexeme& lexeme, const Lexeme::Cursor& cursor) {
  std::size_t characters = 0;
  for (const Edge& edge : lexeme.dfa()[cursor.state].edges)
    characters += edge.last - edge.first + 1;
  return cursor.phase == Lexeme::Phase::between_characters && characters >= kManyCharacters;
}

void walk(const Lexeme& lexeme, const Lexeme::Cursor& cursor,
          std::span<const TokenTrie::Node> nodes, Reach& reach) {
  for (const TokenTrie::Node& node : nodes) {
    Lexeme::Cursor next = cursor;
    if (!lexeme.read_byte(next, node.byte)) continue;
    if (node.token != kNoToken) reach.inside.add(node.token);
    if (node.child_count == 0) continue;
    const auto children = reach.trie->children(node);
    if (lexeme.spelling() != Lexeme::Spelling::whole_reply && lexeme.accepts(next))
      reach.exits.push_back(children);
    walk(lexeme, next, children, reach);
  }
}

}  // namespace

TokenIndex::TokenIndex(const Tokenizer& tokenizer, std::span<const Token> end_tokens)
    : tokenizer_(tokenizer),
      end_tokens_(end_tokens.begin(), end_tokens.end()),
      size_(tokenizer.size()) {
  for (const Token token : end_tokens) size_ = std::max<std::size_t>(size_, token + 1);
  const std::vector<Spelled> tokens = sorted_tokens();
  std::vector<Spelled> others;
  for (const Spelled& token : tokens) {
    (is_plain(token.bytes) ? plain_ : others).push_back(token);
    longest_ = std::max(longest_, static_cast<std::uint32_t>(token.bytes.size()));
  }
  // In the order of their ids, their bytes and their bits are read from front to back.
  std::ranges::sort(plain_, {}, &Spelled::token);
  all_ = TokenTrie(tokens);
  not_plain_ = TokenTrie(others);
}

std::vector<Spelled> TokenIndex::sorted_tokens() const {
  std::vector<Spelled> tokens;
  for (Token token = 0; token < static_cast<Token>(size_); ++token) {
    if (const std::string_view bytes = text(token); !bytes.empty())
      tokens.push_back({bytes, token});
  }
  std::ranges::sort(tokens, {}, &Spelled::bytes);
  return tokens;
}

bool TokenIndex::is_end(Token token) const {
  return std::ranges::find(end_tokens_, token) != end_tokens_.end();
}

std::string_view TokenIndex::text(Token token) const {
  const std::string_view bytes = tokenizer_.bytes(token);
  return bytes.empty() || tokenizer_.is_added(token) || is_end(token) ? std::string_view() : bytes;
}

std::shared_ptr<const Reach> TokenIndex::reach(const Lexeme& lexeme,
                                               const Lexeme::Cursor& cursor) const {
  // Strings that differ only in their bounds share an automaton, and so their entries.
  const Count ahead = lexeme.length_ahead(cursor, longest_);
  const auto pair = [](std::uint64_t high, std::uint32_t low) { return high << 32 | low; };
  const std::array<std::uint64_t, 4> key = {
      lexeme.dfa().serial(), pair(cursor.state, cursor.pending), pair(ahead.least, ahead.most),
      pair(static_cast<int>(lexeme.spelling()),
           static_cast<int>(cursor.phase) << 16 | cursor.left << 8 | cursor.size)};
  return reaches_.get({reinterpret_cast<const char*>(key.data()), sizeof key},
                      [&] { return find_reach(lexeme, cursor); });
}

void TokenIndex::prepare(std::span<const Lexeme> lexemes) const {
  int left = kPreparedPerGrammar;
  for (const Lexeme& lexeme : lexemes) {
    // States are numbered outwards from the start.
    const int stop_at = std::max(left - kPreparedPerLexeme, 0);
    for (int state = 0; state < lexeme.dfa().size() && left > stop_at; ++state) {
      if (!is_wide(lexeme, {.state = state})) continue;
      reach(lexeme, {.state = state});
      --left;
    }
  }
}

Reach TokenIndex::find_reach(const Lexeme& lexeme, const Lexeme::Cursor& cursor) const {
  Reach reach{.inside = TokenSet(size_), .trie = &all_};
  const auto alphabet =
      is_wide(lexeme, cursor) ? Alphabet::of(lexeme, cursor.state, longest_) : std::nullopt;
  if (alphabet) {
    const auto make_groups = [&] { return TokenGroups(*alphabet, plain_, size_); };
    reach.inside = groups_.get(alphabet->key(), make_groups)->readable(lexeme, cursor);
    reach.trie = &not_plain_;
  }
  walk(lexeme, cursor, reach.trie->top(), reach);
  return reach;
}

}  // namespace headrace::text::grammar
