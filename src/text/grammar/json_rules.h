#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "text/grammar/planner.h"
#include "text/grammar/rules.h"

namespace headrace::text::grammar {

// By range, and by whether only integers are wanted. The tools of one grammar share them.
using NumberLanguages = std::map<std::pair<NumberRange, bool>, Language>;

// Rules for the JSON texts that are valid under one schema. Members come in the schema's order.
class JsonRules {
 public:
  // Every string must be in `strings`.
  JsonRules(Schema& schema, Language strings, Rules& rules, NumberLanguages& numbers,
            Budget& budget);

  Planner& planner() { return planner_; }

  RuleId value(const AllOf& schemas);
  // Those values of the plans that have a `wanted` type.
  RuleId value(const std::vector<Plan>& plans, Types wanted);

  // How many members the object may have beyond those that it names.
  Count other_member_count(const Plan& plan) const;
  // What they may be called: languages, each with its bounds on length.
  std::vector<std::pair<Language, Count>> other_names(const Plan& plan);

  // Fills in the rules that value() has promised. Call it last.
  void finish();

  // What a string may hold of `language`.
  Language writable(const Language& language) const;

 private:
  void add_constants(const Plan& plan, Types types, std::vector<std::string>& texts) const;
  RuleId number(const Plan& plan);
  RuleId string(const Language& language, Count length);
  RuleId array(const Plan& plan);
  RuleId object(const Plan& plan);
  RuleId enclosed(const char* open, RuleId content, bool may_be_empty, const char* close);

  Schema& schema_;
  Planner planner_;
  Language strings_;
  Rules& rules_;
  NumberLanguages& numbers_;
  Budget& budget_;
  RuleId gap_;
  RuleId comma_;
  RuleId colon_;
  std::map<AllOf, RuleId> values_;
  std::vector<std::pair<AllOf, RuleId>> promised_;
};

}  // namespace headrace::text::grammar
