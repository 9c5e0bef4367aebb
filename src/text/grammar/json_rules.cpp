#include "text/grammar/json_rules.h"

#include <algorithm>
#include <utility>

#include "text/grammar/regex.h"
#include "text/json_text.h"

namespace headrace::text::grammar {

JsonRules::JsonRules(Schema& schema, Language strings, Rules& rules, NumberLanguages& numbers,
                     Budget& budget)
    : schema_(schema),
      planner_(schema, budget),
      strings_(std::move(strings)),
      rules_(rules),
      numbers_(numbers),
      budget_(budget),
      gap_(rules.gap()),
      comma_(rules.sequence({rules.literal(","), gap_})),
      colon_(rules.sequence({rules.literal(":"), gap_})) {}

RuleId JsonRules::value(const AllOf& schemas) {
  const auto [entry, is_new] = values_.try_emplace(schemas);
  if (is_new) {
    entry->second = rules_.choice({});
    promised_.emplace_back(*entry);
  }
  return entry->second;
}

void JsonRules::finish() {
  while (!promised_.empty()) {
    const auto [schemas, rule] = std::move(promised_.back());
    promised_.pop_back();
    rules_.add_alternative(rule, value(planner_.plans(schemas), kAnyType));
  }
}

RuleId JsonRules::value(const std::vector<Plan>& plans, Types wanted) {
  std::vector<RuleId> alternatives;
  std::vector<std::string> constants;
  for (const Plan& plan : plans) {
    const Types types = plan.types & wanted;
    add_constants(plan, types, constants);
    if (plan.listed) continue;
    if ((types & kNumber) != 0) alternatives.push_back(number(plan));
    if ((types & kString) != 0) alternatives.push_back(string(plan.text, plan.length));
    if ((types & kArray) != 0) alternatives.push_back(array(plan));
    if ((types & kObject) != 0) alternatives.push_back(object(plan));
  }
  if (!constants.empty())
    alternatives.push_back(rules_.lexeme(one_of(std::move(constants), budget_)));
  return alternatives.size() == 1 ? alternatives[0] : rules_.choice(std::move(alternatives));
}

void JsonRules::add_constants(const Plan& plan, Types types,
                              std::vector<std::string>& texts) const {
  if ((types & kNull) != 0) texts.emplace_back("null");
  if ((types & kTrue) != 0) texts.emplace_back("true");
  if ((types & kFalse) != 0) texts.emplace_back("false");
  for (const auto& [number, spelling] : plan.numbers) {
    if ((types & kNumber) != 0) texts.push_back(spelling);
  }
  for (const std::string& text : plan.strings) {
    if ((types & kString) != 0 && strings_->matches(text)) texts.push_back(json_string(text));
  }
}

RuleId JsonRules::number(const Plan& plan) {
  const bool integers_only = (plan.types & kFraction) == 0;
  Language& language = numbers_[{plan.range, integers_only}];
  if (!language) language = number_language(plan.range, integers_only, budget_);
  return rules_.lexeme(language);
}

// Watching for tags multiplies a pattern's states, so a large one does without < altogether.
Language JsonRules::writable(const Language& language) const {
  static const Language plain = built_in("[^<]*");
  const bool large = strings_ != any_text() &&
                     std::cmp_greater(language->size() * strings_->size(), kMaxDfaStates / 2);
  return both(language, large ? plain : strings_, budget_);
}

RuleId JsonRules::string(const Language& language, Count length) {
  const RuleId rule = rules_.lexeme(writable(language), Lexeme::Spelling::quoted, length);
  return language == any_text() && length.covers({}) ? rule : rules_.costly(rule);
}

RuleId JsonRules::enclosed(const char* open, RuleId content, bool may_be_empty, const char* close) {
  const RuleId filled = rules_.sequence({content, gap_});
  return rules_.sequence({rules_.literal(open), gap_,
                          may_be_empty ? rules_.optional(filled) : filled, rules_.literal(close)});
}

RuleId JsonRules::array(const Plan& plan) {
  const Count count = plan.item_count;
  if (count.least > count.most) return rules_.choice({});
  if (count.most == 0) return enclosed("[", rules_.choice({}), true, "]");
  const auto item = [&](std::size_t i) {
    return value(i < plan.first_items.size() ? plan.first_items[i] : plan.other_items);
  };
  const auto spelled_out =
      static_cast<std::uint32_t>(std::clamp<std::size_t>(plan.first_items.size(), 1, count.most));
  RuleId rest =
      rules_.repeat(rules_.sequence({comma_, item(spelled_out)}), count.after(spelled_out));
  for (std::uint32_t i = spelled_out - 1; i > 0; --i) {
    rest = rules_.sequence({comma_, item(i), rest});
    if (i >= count.least) rest = rules_.optional(rest);
  }
  return enclosed("[", rules_.sequence({item(0), rest}), count.least == 0, "]");
}

Count JsonRules::other_member_count(const Plan& plan) const {
  const auto named = static_cast<std::uint32_t>(plan.members.size());
  const auto required =
      static_cast<std::uint32_t>(std::ranges::count(plan.members, true, &Member::required));
  const Count& total = plan.member_count;
  if (total.misses({required, plan.open ? kUnbounded : named}) || total.least > total.most)
    return {1, 0};
  // Names that are not listed may repeat, so only the first is sure to add to the count.
  const bool one_more = plan.open && named == required && total.least == required + 1;
  if ((total.least > required && !one_more) || total.most < named) {
    schema_.refuse({plan.counts_members, total.most < named ? "maxProperties" : "minProperties"},
                   "cannot be enforced");
    return {0, plan.open ? kUnbounded : 0};
  }
  return {one_more ? 1U : 0U, plan.open ? total.after(named).most : 0};
}

std::vector<std::pair<Language, Count>> JsonRules::other_names(const Plan& plan) {
  std::vector<std::string> named;
  for (const Member& member : plan.members) named.push_back(member.name);
  Language allowed = without(any_text(), one_of(std::move(named), budget_), budget_);
  if (plan.other_names) allowed = both(allowed, planner_.matches(*plan.other_names), budget_);
  std::vector<std::pair<Language, Count>> names;
  for (const Plan& name : planner_.name_plans(plan)) {
    const Language own =
        name.listed ? one_of({name.strings.begin(), name.strings.end()}, budget_) : name.text;
    names.emplace_back(both(allowed, own, budget_), name.length);
  }
  return names;
}

RuleId JsonRules::object(const Plan& plan) {
  // From the last member back: `rest` is what may follow a member, and `firsts` are the ways for
  // the object to begin at this member or a later one.
  const Count others = other_member_count(plan);
  if (others.least > others.most) return rules_.choice({});
  RuleId rest = rules_.sequence({});
  std::vector<RuleId> firsts;
  if (others.most > 0) {
    std::vector<RuleId> names;
    for (const auto& [language, length] : other_names(plan))
      names.push_back(string(language, length));
    const RuleId member =
        rules_.sequence({rules_.choice(std::move(names)), colon_, value(plan.other_values)});
    const RuleId next = rules_.sequence({comma_, member});
    rest = rules_.repeat(next, others);
    firsts.push_back(rules_.sequence({member, rules_.repeat(next, others.after(1))}));
  }
  bool may_be_empty = others.least == 0;
  for (auto named = plan.members.rbegin(); named != plan.members.rend(); ++named) {
    const RuleId name = strings_->matches(named->name) ? rules_.literal(json_string(named->name))
                                                       : rules_.choice({});
    const RuleId member = rules_.sequence({name, colon_, value(named->value)});
    if (named->required) firsts.clear();
    may_be_empty &= !named->required;
    firsts.push_back(rules_.sequence({member, rest}));
    const RuleId with_it = rules_.sequence({comma_, firsts.back()});
    rest = named->required ? with_it : rules_.choice({with_it, rest});
  }
  return enclosed("{", rules_.choice(std::move(firsts)), may_be_empty, "}");
}

}  // namespace headrace::text::grammar
