// A context-free grammar whose leaves are lexemes and added tokens.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "base/token.h"
#include "text/grammar/lexeme.h"

namespace headrace::text::grammar {

using RuleId = std::uint32_t;

inline constexpr std::size_t kMaxInAnyOrder = 64;

struct Rule {
  enum class Kind : std::uint8_t { lexeme, token, sequence, choice, repeat, any_order };

  Kind kind = Kind::sequence;
  std::vector<RuleId> parts = {};
  Count count = {};            // Of a repeat.
  std::uint64_t required = 0;  // A bit for each part that an any_order must have.
  std::uint32_t lexeme = 0;
  Token token = 0;
  bool is_costly = false;  // A lexeme whose masks may each take a walk of the whole vocabulary.
  bool is_gap = false;     // A lexeme of white space that may end anywhere.
  bool possible = false;   // Some text matches it.
};

// No rule may begin with itself, and what is repeated more than once may not be empty.
class Rules {
 public:
  explicit Rules(Budget& budget) : budget_(budget) {}

  RuleId lexeme(const Language& language, Lexeme::Spelling spelling = Lexeme::Spelling::bare,
                Count length = {});
  // A lexeme that a schema's pattern or bounds on length have shaped.
  RuleId costly(RuleId lexeme);
  // The white space that JSON may have: none, a space, or line breaks and an indent.
  RuleId gap();
  RuleId literal(const std::string& text);
  RuleId token(Token token);
  RuleId sequence(std::vector<RuleId> parts);
  RuleId choice(std::vector<RuleId> parts);
  RuleId repeat(RuleId part, Count count);
  RuleId optional(RuleId part) { return repeat(part, {0, 1}); }
  // Each of up to kMaxInAnyOrder parts at most once.
  RuleId any_order(std::vector<RuleId> parts, std::uint64_t required);

  // Adds to a choice, which is how a rule comes to hold itself.
  void add_alternative(RuleId choice, RuleId part) { rules_[choice].parts.push_back(part); }

  struct Finished {
    std::vector<Rule> rules;
    std::vector<Lexeme> lexemes;
  };

  // Works out which rules are possible. A parser that enters no others meets no dead end.
  Finished finish() &&;

 private:
  RuleId add(Rule rule);

  Budget& budget_;
  std::vector<Rule> rules_;
  std::vector<Lexeme> lexemes_;
  std::map<std::tuple<std::uint64_t, Lexeme::Spelling, std::uint32_t, std::uint32_t>, RuleId>
      known_;
  std::map<std::string, RuleId> literals_;
};

}  // namespace headrace::text::grammar
