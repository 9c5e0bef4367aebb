#include "text/grammar/rules.h"

#include <utility>

#include "text/grammar/regex.h"

namespace headrace::text::grammar {

using Kind = Rule::Kind;

RuleId Rules::add(Rule rule) {
  if (rules_.size() >= kMaxRules) fail("the grammar has more than {} rules", kMaxRules);
  budget_.spend(32 + rule.parts.size());
  rules_.push_back(std::move(rule));
  return static_cast<RuleId>(rules_.size() - 1);
}

RuleId Rules::lexeme(const Language& language, Lexeme::Spelling spelling, Count length) {
  const std::tuple key{language->serial(), spelling, length.least, length.most};
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  lexemes_.emplace_back(language, spelling, length, budget_);
  const auto index = static_cast<std::uint32_t>(lexemes_.size() - 1);
  return known_[key] = add({.kind = Kind::lexeme, .lexeme = index});
}

RuleId Rules::costly(RuleId lexeme) {
  rules_[lexeme].is_costly = true;
  return lexeme;
}

RuleId Rules::gap() {
  static const Language language = built_in(" ?(\\n{1,2}( {0,80}|\\t{0,20}))?");
  const RuleId rule = lexeme(language);
  rules_[rule].is_gap = true;
  return rule;
}

RuleId Rules::literal(const std::string& text) {
  if (const auto found = literals_.find(text); found != literals_.end()) return found->second;
  return literals_[text] = lexeme(one_of({text}, budget_));
}

RuleId Rules::token(Token token) { return add({.kind = Kind::token, .token = token}); }

RuleId Rules::sequence(std::vector<RuleId> parts) {
  return add({.kind = Kind::sequence, .parts = std::move(parts)});
}

RuleId Rules::choice(std::vector<RuleId> parts) {
  return add({.kind = Kind::choice, .parts = std::move(parts)});
}

RuleId Rules::repeat(RuleId part, Count count) {
  if (count.least > count.most) return choice({});
  return add({.kind = Kind::repeat, .parts = {part}, .count = count});
}

RuleId Rules::any_order(std::vector<RuleId> parts, std::uint64_t required) {
  return add({.kind = Kind::any_order, .parts = std::move(parts), .required = required});
}

Rules::Finished Rules::finish() && {
  // How many more of its parts must prove possible before each rule is.
  std::vector<std::int64_t> missing(rules_.size());
  std::vector<std::vector<RuleId>> waiting(rules_.size());
  std::vector<RuleId> proven;
  for (RuleId id = 0; id < rules_.size(); ++id) {
    const Rule& rule = rules_[id];
    for (std::size_t i = 0; i < rule.parts.size(); ++i) {
      if (rule.kind == Kind::repeat && rule.count.least == 0) continue;
      if (rule.kind == Kind::any_order && (rule.required >> i & 1) == 0) continue;
      waiting[rule.parts[i]].push_back(id);
      ++missing[id];
    }
    if (rule.kind == Kind::choice) missing[id] = 1;
    if (rule.kind == Kind::lexeme && !lexemes_[rule.lexeme].possible()) missing[id] = 1;
    if (missing[id] == 0) proven.push_back(id);
  }
  while (!proven.empty()) {
    const RuleId id = proven.back();
    proven.pop_back();
    rules_[id].possible = true;
    for (const RuleId waiter : waiting[id]) {
      if (--missing[waiter] == 0) proven.push_back(waiter);
    }
  }
  return {std::move(rules_), std::move(lexemes_)};
}

}  // namespace headrace::text::grammar
