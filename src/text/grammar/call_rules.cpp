#include "text/grammar/call_rules.h"

#include <algorithm>
#include <utility>

#include "base/trim.h"
#include "text/grammar/matcher.h"
#include "text/grammar/nfa.h"
#include "text/grammar/regex.h"
#include "text/json_text.h"

namespace headrace::text::grammar {
namespace {

constexpr std::size_t kMaxNameBytes = 512;

// Nothing in a call is escaped, so a value that held one of its tags could end early.
const Language& tag_free() {
  static const Language language =
      built_in("(?![\\s\\S]*<(/parameter|parameter=|/function|/tool_call>))[\\s\\S]*");
  return language;
}

Language raw_and_closed(const Language& text, Budget& budget) {
  return concatenate(text, one_of({std::string(kParameterCloser)}, budget), budget);
}

const Language& any_raw_and_closed() {
  static const Language language = [] {
    Budget budget;
    return raw_and_closed(tag_free(), budget);
  }();
  return language;
}

// The parser trims a name of spaces and quotes.
bool can_be_in_tag(std::string_view name) {
  const auto is_awkward = [](std::uint8_t byte) {
    return byte == '<' || byte == '>' || byte < ' ';
  };
  return !name.empty() && name.size() <= kMaxNameBytes && trim(name, " \"'") == name &&
         std::ranges::none_of(name, is_awkward);
}

class XmlRules {
 public:
  XmlRules(Schema& schema, JsonRules& json, Rules& rules, Budget& budget)
      : schema_(schema), json_(json), rules_(rules), budget_(budget) {}

  RuleId parameters(const std::vector<Plan>& plans) {
    // The parser types a value by its name, not knowing which alternative is being written.
    for (const Plan& plan : plans) {
      for (const Member& member : plan.members)
        types_by_name_[member.name] |= types_of(member.value);
    }
    std::vector<RuleId> alternatives;
    for (const Plan& plan : plans) alternatives.push_back(parameters(plan));
    return rules_.choice(std::move(alternatives));
  }

 private:
  Types types_of(const AllOf& schemas) {
    Types types = 0;
    for (const Shape& shape : schema_.shapes(schemas)) types |= shape.types;
    return types;
  }

  RuleId parameters(const Plan& plan) {
    std::vector<RuleId> parts;
    std::uint64_t required = 0;
    const bool any_order = plan.members.size() <= kMaxInAnyOrder;
    for (const Member& member : plan.members) {
      const RuleId name =
          can_be_in_tag(member.name) ? rules_.literal(member.name + ">\n") : rules_.choice({});
      const RuleId part = parameter(name, member.value, types_by_name_[member.name]);
      if (any_order && member.required) required |= std::uint64_t{1} << parts.size();
      parts.push_back(any_order || member.required ? part : rules_.optional(part));
    }
    const RuleId named = any_order ? rules_.any_order(std::move(parts), required)
                                   : rules_.sequence(std::move(parts));
    const Count others = json_.other_member_count(plan);
    if (others.most == 0) return others.least == 0 ? named : rules_.choice({});
    const Types types = plan.other_names ? kAnyType : types_of(plan.other_values);
    return rules_.sequence(
        {named, rules_.repeat(parameter(other_name(plan), plan.other_values, types), others)});
  }

  RuleId parameter(RuleId name, const AllOf& schemas, Types allowed) {
    return rules_.sequence({rules_.literal("<parameter="), name, closed_value(schemas, allowed)});
  }

  RuleId other_name(const Plan& plan) {
    static const Language usual = built_in("[A-Za-z0-9_.$-]{1,64}");
    std::vector<RuleId> alternatives;
    for (const auto& [language, length] : json_.other_names(plan))
      alternatives.push_back(rules_.costly(
          rules_.lexeme(both(language, usual, budget_), Lexeme::Spelling::bare, length)));
    return rules_.sequence({rules_.choice(std::move(alternatives)), rules_.literal(">\n")});
  }

  // Where a string is allowed, the parser takes any text for one unless it reads as null, an
  // object or an array that is allowed too.
  RuleId closed_value(const AllOf& schemas, Types allowed) {
    const auto takes_any_text = [](const Shape& shape) {
      return shape.types == kAnyType && (shape.constrained & ~kNumber) == 0 && shape.rivals.empty();
    };
    const std::vector<Plan> plans = json_.planner().plans(schemas);
    if (std::ranges::any_of(schema_.shapes(schemas), takes_any_text)) return raw(any_text(), {});

    std::vector<RuleId> alternatives;
    std::vector<std::string> constants;
    const Language lookalikes =
        (allowed & kString) != 0 ? strings_that_convert(allowed, plans) : nullptr;
    for (const Plan& plan : plans) {
      if ((plan.types & kString) == 0) continue;
      if (!plan.listed)
        alternatives.push_back(raw(without(plan.text, lookalikes, budget_), plan.length));
      for (const std::string& text : plan.strings) {
        if (tag_free()->matches(text) && !lookalikes->matches(text)) constants.push_back(text);
      }
    }
    const Types as_json = (allowed & kString) != 0 ? kNull | kArray | kObject : kAnyType;
    const RuleId fixed = rules_.choice(
        {rules_.lexeme(one_of(std::move(constants), budget_)), json_.value(plans, as_json)});
    alternatives.push_back(rules_.sequence({fixed, rules_.literal(std::string(kParameterCloser))}));
    return rules_.choice(std::move(alternatives));
  }

  // The strings that the parser could turn into an invalid value of another type.
  Language strings_that_convert(Types allowed, const std::vector<Plan>& plans) {
    static const Language containers = built_in("\\s*[\\[{(][\\s\\S]*");
    static const Language nulls = built_in("\\s*(null|None)\\s*");
    const bool null_is_valid =
        std::ranges::any_of(plans, [](const Plan& plan) { return (plan.types & kNull) != 0; });
    Language result = (allowed & (kArray | kObject)) != 0 ? containers : one_of({}, budget_);
    return (allowed & kNull) != 0 && !null_is_valid ? either(result, nulls, budget_) : result;
  }

  // The closer is part of the lexeme, as it is the only sign of where the string ends.
  RuleId raw(const Language& text, Count length) {
    const auto longer = [](std::uint32_t size) {
      return static_cast<std::uint32_t>(
          std::min<std::size_t>(size + kParameterCloser.size(), kUnbounded));
    };
    const Count closed{length.least == 0 ? 0 : longer(length.least), longer(length.most)};
    const bool any = text == any_text();
    const RuleId rule =
        rules_.lexeme(any ? any_raw_and_closed() : raw_and_closed(json_.writable(text), budget_),
                      Lexeme::Spelling::bare, closed);
    return any && length.covers({}) ? rule : rules_.costly(rule);
  }

  Schema& schema_;
  JsonRules& json_;
  Rules& rules_;
  Budget& budget_;
  std::map<std::string, Types> types_by_name_;
};

RuleId xml_body(const std::string& name, RuleId parameters, Rules& rules) {
  if (!can_be_in_tag(name))
    fail("a tool's name must have 1 to {} bytes, with no <, >, control character or outer quote",
         kMaxNameBytes);
  return rules.sequence({rules.literal("\n<function="), rules.literal(name + ">\n"), parameters,
                         rules.literal("</function>\n")});
}

RuleId json_body(const std::string& name, RuleId arguments, Rules& rules) {
  const RuleId space = rules.gap();
  std::vector<RuleId> parts{space};
  for (const std::string& text : {std::string("{"), json_string("name") + ':',
                                  json_string(name) + ',', json_string("arguments") + ':'})
    parts.insert(parts.end(), {rules.literal(text), space});
  parts.insert(parts.end(), {arguments, space, rules.literal("}"), space});
  return rules.sequence(std::move(parts));
}

}  // namespace

RuleId call_body(const Tool& tool, Calls::Form form, Rules& rules, NumberLanguages& numbers,
                 Budget& budget) {
  Schema schema(*tool.parameters, fmt::format("the schema of tool '{}'", tool.name), tool.strict,
                budget);
  JsonRules json(schema, tag_free(), rules, numbers, budget);
  std::vector<Plan> plans = json.planner().plans(schema.root());
  std::erase_if(plans, [](const Plan& plan) { return (plan.types & kObject) == 0; });
  for (Plan& plan : plans) plan.open &= plan.invites_others;

  const RuleId body =
      form == Calls::Form::json
          ? json_body(tool.name, json.value(plans, kObject), rules)
          : xml_body(tool.name, XmlRules(schema, json, rules, budget).parameters(plans), rules);
  json.finish();
  return body;
}

RuleId call_blocks(std::vector<RuleId> bodies, bool several, const Tokenizer& tokenizer,
                   Rules& rules) {
  const auto tag = [&](const std::string& spelling) {
    const std::optional<Token> token = tokenizer.find(spelling);
    return token && tokenizer.is_added(*token) ? rules.token(*token) : rules.literal(spelling);
  };
  const RuleId block =
      rules.sequence({tag("<tool_call>"), rules.choice(std::move(bodies)), tag("</tool_call>")});
  if (!several) return block;
  return rules.sequence({block, rules.repeat(rules.sequence({rules.gap(), block}), {})});
}

}  // namespace headrace::text::grammar
