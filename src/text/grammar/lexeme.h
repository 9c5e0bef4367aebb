#pragma once

#include <cstdint>
#include <vector>

#include "text/grammar/dfa.h"

namespace headrace::text::grammar {

// A stretch of a reply that one automaton reads: a string, a number, a piece of punctuation. The
// automaton reads characters and their count is kept beside it, so neither UTF-8, nor escapes, nor
// a bound on length multiplies its states.
class Lexeme {
 public:
  enum class Spelling : std::uint8_t {
    bare,
    whole_reply,  // Bare, and nothing ever follows it.
    quoted,       // As a JSON string.
  };

  enum class Phase : std::uint8_t {
    before_quote,
    between_characters,
    in_utf8,
    after_backslash,
    in_hex,
    before_low_backslash,  // These three read the second half of a surrogate pair.
    before_low_u,
    in_low_hex,
    closed,
  };

  struct Cursor {
    int state = 0;
    std::uint32_t count = 0;    // Of characters. It stops once no bound is ahead.
    std::uint32_t pending = 0;  // The bits of an unfinished character.
    Phase phase = Phase::between_characters;
    std::uint8_t left = 0;  // Its bytes or digits to come.
    std::uint8_t size = 0;  // Its bytes in all.

    bool operator==(const Cursor&) const = default;
  };

  Lexeme(Language language, Spelling spelling, Count length, Budget& budget);

  const Dfa& dfa() const { return *language_; }
  Spelling spelling() const { return spelling_; }
  bool possible() const { return leads_on(0, 0); }
  Cursor start() const;
  bool accepts(const Cursor& cursor) const;
  // False if it is sure to read nothing more, for a cursor that accepts.
  bool can_go_on(const Cursor& cursor) const {
    return cursor.phase != Phase::closed && !dfa()[cursor.state].edges.empty();
  }

  // Each is false, and leaves the cursor unusable, unless the lexeme can still be completed.
  bool read_byte(Cursor& cursor, std::uint8_t byte) const;
  bool read_character(Cursor& cursor, char32_t character) const;

  // The bounds on the rest, less one that `horizon` more characters cannot make matter.
  Count length_ahead(const Cursor& cursor, std::uint32_t horizon) const;

 private:
  bool leads_on(int state, std::uint32_t count) const;
  bool allows_any(const Cursor& cursor, char32_t first, char32_t last) const;
  bool read_first_byte(Cursor& cursor, std::uint8_t byte) const;
  bool read_utf8_bits(Cursor& cursor, std::uint32_t bits) const;
  bool read_escape(Cursor& cursor, std::uint8_t byte) const;
  bool read_hex(Cursor& cursor, std::uint8_t byte) const;

  Language language_;
  Spelling spelling_;
  Count length_;
  // Row n has, for each state, the shortest length of at least n that it accepts. Empty if the
  // length is free.
  std::vector<std::uint32_t> shortest_;
  std::uint32_t longest_completion_ = 0;
};

}  // namespace headrace::text::grammar
