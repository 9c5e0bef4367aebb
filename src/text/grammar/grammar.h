#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "text/grammar/rules.h"
#include "text/grammar/token_index.h"

namespace headrace::text::grammar {

class Grammar {
 public:
  std::vector<Rule> rules;
  std::vector<Lexeme> lexemes;
  RuleId root = 0;
  std::shared_ptr<const TokenIndex> tokens;
  Budget cost;

  std::size_t bytes() const { return cost.bytes(); }
};

}  // namespace headrace::text::grammar
