#include "text/grammar/planner.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "text/grammar/regex.h"

namespace headrace::text::grammar {
namespace {

// 1.0 is an integer, so the two kinds of number never tell branches apart.
constexpr std::array kKindsOfValue = {kNull, kTrue, kFalse, kNumber, kString, kArray, kObject};

// How many levels of objects and arrays are searched for what tells two branches apart.
constexpr int kDisjointDepth = 4;

std::size_t character_count(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

bool fits(const Shape& shape, const std::string& text) {
  return (!shape.listed || shape.strings.contains(text)) && shape.length.has(character_count(text));
}

bool fits(const Shape& shape, Number number) {
  const bool whole = number == std::floor(number);
  return (shape.types & (whole ? kInteger : kFraction)) != 0 && shape.range.has(number) &&
         (!shape.listed || shape.numbers.contains(number));
}

bool lists_none_of(const Shape& list, const Shape& other, Types type) {
  if (!list.listed) return false;
  if (type == kString)
    return std::ranges::none_of(list.strings, [&](const auto& text) { return fits(other, text); });
  return std::ranges::none_of(list.numbers,
                              [&](const auto& entry) { return fits(other, entry.first); });
}

const AllOf& first_item(const Shape& shape) {
  return shape.first_items.empty() ? shape.other_items : shape.first_items[0];
}

template <class Members>
auto find_member(Members& members, const std::string& name) {
  return std::ranges::find(members, name, &Member::name);
}

// Whether the fields say all there is to say of its values of `type`.
bool is_exact(const Shape& shape, Types type) {
  return shape.rivals.empty() && std::ranges::none_of(shape.unenforced, [&](const auto& keyword) {
           return (keyword.types & type) != 0;
         });
}

std::size_t weight(const Shape& shape) {
  return 1 + shape.strings.size() + shape.numbers.size() + shape.members.size();
}

}  // namespace

std::vector<Plan> Planner::plans(const AllOf& schemas) {
  std::vector<Plan> result;
  for (const Shape& shape : schema_.shapes(schemas)) result.push_back(plan(shape));
  return result;
}

std::vector<Plan> Planner::name_plans(const Shape& object) {
  std::vector<Plan> result;
  for (Shape shape : schema_.shapes(object.names)) {
    shape.types &= kString;
    shape.typed = true;
    if (Plan name = plan(shape); name.types != 0) result.push_back(std::move(name));
  }
  return result;
}

const Language& Planner::matches(const Pattern& pattern) {
  Language& language = patterns_[pattern.regex];
  if (language) return language;
  try {
    language = texts_containing(pattern.regex, Matched::by_both, budget_);
  } catch (const Error& error) {
    schema_.refuse(pattern.keyword, fmt::format("cannot be enforced: {}", error.what()));
    language = any_text();
  }
  return language;
}

Plan Planner::plan(const Shape& shape) {
  budget_.spend(16 * weight(shape) + shape.rivals.size());
  Plan plan{shape};
  // Whoever writes `properties` and no `type` wants an object, though 7 would be valid too.
  if (!plan.typed && plan.constrained != 0) plan.types &= plan.constrained;
  for (const auto& [types, keyword] : plan.unenforced) {
    if ((plan.types & types) != 0) schema_.refuse(keyword, "cannot be enforced");
  }
  std::erase_if(plan.numbers, [&](const auto& entry) { return !fits(shape, entry.first); });
  if ((plan.types & kString) != 0) plan_strings(plan);
  if ((plan.types & kObject) != 0) plan_members(plan);

  for (const Rival& rival : shape.rivals) {
    for (const Shape& other : schema_.shapes({rival.schema})) {
      for (const Types type : kKindsOfValue) {
        if ((plan.types & type) == 0 || (other.types & type) == 0 || exclude(plan, other, type))
          continue;
        schema_.refuse(rival.keyword,
                       "cannot be enforced: a value could fit a schema that it must not, and no "
                       "type, constant, range or required property tells them apart");
      }
    }
  }
  return plan;
}

void Planner::plan_strings(Plan& plan) {
  for (const Pattern& pattern : plan.patterns)
    plan.text = both(plan.text, matches(pattern), budget_);
  for (const Language& format : plan.formats) plan.text = both(plan.text, format, budget_);
  std::erase_if(plan.strings, [&](const std::string& text) {
    budget_.spend(text.size() / 4);
    return !plan.length.has(character_count(text)) || !plan.text->matches(text);
  });
}

void Planner::plan_members(Plan& plan) {
  // Left to itself a model invents members, so a schema that lists some has to ask for more.
  plan.open =
      (plan.invites_others || !plan.declares_members) && !schema_.shapes(plan.other_values).empty();
  if (plan.names.empty()) return;
  const std::vector<Plan> names = name_plans(plan);
  std::erase_if(plan.members, [&](const Member& member) {
    budget_.spend(names.size() * (1 + member.name.size()));
    const bool allowed = std::ranges::any_of(names, [&](const Plan& name) {
      return fits(name, member.name) && name.text->matches(member.name);
    });
    if (!allowed && member.required) plan.types &= ~kObject;
    return !allowed;
  });
}

bool Planner::exclude(Plan& plan, const Shape& rival, Types type) {
  if (disjoint(plan, rival, type, kDisjointDepth)) return true;
  if (type == kObject && exclude_objects(plan, rival)) return true;
  if (type == kArray && exclude_arrays(plan, rival)) return true;
  if (!is_exact(rival, type)) return false;
  if (type == kNumber && plan.listed) {
    std::erase_if(plan.numbers, [&](const auto& entry) { return fits(rival, entry.first); });
    return true;
  }
  const bool takes_all = (rival.constrained & type) == 0 &&
                         (plan.types & type & ~rival.types) == 0 &&
                         (!rival.listed || (type & (kNumber | kString)) == 0);
  if (takes_all) plan.types &= ~type;
  return takes_all || (type == kString && exclude_strings(plan, rival));
}

bool Planner::exclude_strings(Plan& plan, const Shape& rival) {
  if (!rival.formats.empty()) return false;
  Language taken = any_text();
  try {
    for (const Pattern& pattern : rival.patterns)
      taken = both(taken, texts_containing(pattern.regex, Matched::by_either, budget_), budget_);
    if (plan.listed) {
      std::erase_if(plan.strings,
                    [&](const auto& text) { return fits(rival, text) && taken->matches(text); });
      return true;
    }
    if (rival.listed) {
      std::vector<std::string> texts(rival.strings.begin(), rival.strings.end());
      taken = both(taken, one_of(std::move(texts), budget_), budget_);
    }
    if (both(plan.text, taken, budget_)->empty()) return true;
    if (!rival.length.covers(plan.length)) return false;
    plan.text = without(plan.text, taken, budget_);
    return true;
  } catch (const Error&) {
    budget_.spend(0);  // Throws again if that was the trouble.
    return false;
  }
}

// Arrays of different things have only [] in common.
bool Planner::exclude_arrays(Plan& plan, const Shape& rival) {
  if (!disjoint(first_item(plan), first_item(rival), kDisjointDepth)) return false;
  if (rival.item_count.least == 0) plan.item_count.least = std::max(plan.item_count.least, 1U);
  return true;
}

// By leaving out a member that the rival requires.
bool Planner::exclude_objects(Plan& plan, const Shape& rival) {
  const Member* optional = nullptr;
  for (const Member& needed : rival.members) {
    if (!needed.required) continue;
    const auto own = find_member(plan.members, needed.name);
    if (own == plan.members.end()
            ? !plan.open
            : !own->required && disjoint(own->value, needed.value, kDisjointDepth))
      return true;
    if (own == plan.members.end() || !own->required) optional = &needed;
  }
  if (optional == nullptr) return false;
  if (find_member(plan.members, optional->name) == plan.members.end())
    plan.members.push_back({optional->name});
  find_member(plan.members, optional->name)->value = {&Schema::nothing()};
  return true;
}

bool Planner::disjoint(const AllOf& left, const AllOf& right, int depth) {
  if (depth < 0) return false;
  for (const Shape& a : schema_.shapes(left)) {
    for (const Shape& b : schema_.shapes(right)) {
      budget_.spend(1);
      for (const Types type : kKindsOfValue) {
        if ((a.types & type) != 0 && (b.types & type) != 0 && !disjoint(a, b, type, depth))
          return false;
      }
    }
  }
  return true;
}

bool Planner::disjoint(const Shape& left, const Shape& right, Types type, int depth) {
  budget_.spend(weight(left) + weight(right) + left.members.size() * right.members.size() / 4);
  switch (type) {
    case kNumber:
    case kString:
      return (type == kNumber ? left.range.misses(right.range)
                              : left.length.misses(right.length)) ||
             lists_none_of(left, right, type) || lists_none_of(right, left, type);
    case kArray:
      return left.item_count.misses(right.item_count) ||
             (std::max(left.item_count.least, right.item_count.least) > 0 &&
              disjoint(first_item(left), first_item(right), depth - 1));
    case kObject:
      return required_member_tells(left, right, depth) || required_member_tells(right, left, depth);
    default:
      return false;
  }
}

bool Planner::required_member_tells(const Shape& requiring, const Shape& other, int depth) {
  return std::ranges::any_of(requiring.members, [&](const Member& member) {
    if (!member.required) return false;
    const auto found = find_member(other.members, member.name);
    if (found != other.members.end()) return disjoint(member.value, found->value, depth - 1);
    return !other.other_names && disjoint(member.value, other.other_values, depth - 1);
  });
}

}  // namespace headrace::text::grammar
