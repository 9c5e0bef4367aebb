// Inside a string nearly every token is allowed, and a walk over all of them takes milliseconds.
// But an automaton seldom tells many characters apart: to most strings, all tokens of five plain
// characters are alike. Such tokens are grouped once, and after that each group is tried as one.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/grammar/lexeme.h"
#include "text/grammar/token_trie.h"

namespace headrace::text::grammar {

// Whole characters, of which none can end a string, begin an escape or begin a tag.
bool is_plain(std::string_view bytes);

// The plain characters, divided into the classes that a lexeme treats alike.
class Alphabet {
 public:
  static constexpr int kMaxClasses = 8;
  static constexpr int kUnused = -1;  // The class of the characters that it never reads.

  // For the next `horizon` characters from `state`. Nothing if that takes too many classes, or if
  // the lexeme can end within a plain token.
  static std::optional<Alphabet> of(const Lexeme& lexeme, int state, std::uint32_t horizon);

  int class_of(char32_t character) const;
  char32_t example(int character_class) const;

  // Equal for equal alphabets.
  std::string_view key() const;

 private:
  struct Run {
    char32_t first;
    int character_class;
  };

  Alphabet();

  // Splits the classes that `state` tells apart. False if that makes too many.
  bool refine(const Dfa& dfa, int state);

  std::vector<Run> runs_;
};

// A trie of the plain tokens, by the classes of their characters.
class TokenGroups {
 public:
  TokenGroups(const Alphabet& alphabet, std::span<const Spelled> plain, std::size_t vocabulary);

  // Those that the lexeme can read from `cursor`.
  TokenSet readable(const Lexeme& lexeme, const Lexeme::Cursor& cursor) const;

  std::size_t bytes() const;

 private:
  struct Group {
    TokenSet tokens;
    char32_t example = 0;                             // Of its last character.
    std::array<int, Alphabet::kMaxClasses> longer{};  // 0 where there is none.
  };

  void mark(const Lexeme& lexeme, const Lexeme::Cursor& cursor, int group,
            std::vector<char>& marks) const;

  // Neighbouring states differ in few groups, so an answer is made by changing the one before.
  struct Latest {
    explicit Latest(std::size_t vocabulary) : tokens(vocabulary) {}

    std::mutex mutex;
    std::vector<char> marks;
    TokenSet tokens;
  };

  std::vector<Group> groups_;
  std::unique_ptr<Latest> latest_;
};

}  // namespace headrace::text::grammar
