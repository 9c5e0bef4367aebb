// Follows every way to read a reply at once. Readings that enter a rule at the same byte share it,
// so their stacks form a graph, and nested alternatives add up instead of multiplying.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "text/grammar/grammar.h"

namespace headrace::text::grammar {

// A rule that was entered at one byte of the reply, and all that waits for it to end.
struct Call;

// A place in a lexeme, or before an added token.
struct Reading {
  RuleId rule;
  Lexeme::Cursor cursor;
  std::shared_ptr<Call> call;

  bool operator==(const Reading&) const = default;
};

// Nothing changes a state once it is made, so keeping an old one is all that a roll-back takes.
struct ParseState {
  std::vector<Reading> readings;
  bool complete = false;

  bool alive() const { return complete || !readings.empty(); }
  bool operator==(const ParseState&) const = default;
};

class Parser {
 public:
  explicit Parser(const Grammar& grammar);

  ParseState start();
  ParseState after_byte(const ParseState& state, std::uint8_t byte);
  ParseState after_added_token(const ParseState& state, Token token);
  ParseState after_end_of(const Reading& reading);

  // Whether after_byte would be alive, for less.
  bool reads(const ParseState& state, std::uint8_t byte) const;

  // Null before an added token.
  const Lexeme* lexeme(const Reading& reading) const;

  // A rule, part of the way through. The position is an index, a count or a set of parts.
  struct Frame {
    RuleId rule;
    std::uint64_t position;
    std::shared_ptr<Call> call;
  };

 private:
  struct Entered {
    std::uint64_t step = 0;
    std::size_t index = 0;  // In calls_.
  };

  void add_reading(Reading reading);
  void enter(RuleId rule, Frame then);
  void leave(Call& call);
  void resume(const Frame& frame);
  ParseState finish_step();

  const Grammar& grammar_;
  std::vector<Entered> entered_;  // By rule.
  // The step under way.
  std::uint64_t step_ = 1;
  ParseState next_;
  std::vector<Frame> pending_;
  std::vector<std::shared_ptr<Call>> calls_;
};

}  // namespace headrace::text::grammar
