// What several schemas demand of one value together, with no alternatives left in it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/grammar/dfa.h"
#include "text/grammar/numbers.h"

namespace headrace::text::grammar {

using Types = std::uint8_t;
inline constexpr Types kNull = 1;
inline constexpr Types kTrue = 2;
inline constexpr Types kFalse = 4;
inline constexpr Types kInteger = 8;
inline constexpr Types kFraction = 16;
inline constexpr Types kString = 32;
inline constexpr Types kArray = 64;
inline constexpr Types kObject = 128;
inline constexpr Types kBoolean = kTrue | kFalse;
inline constexpr Types kNumber = kInteger | kFraction;
inline constexpr Types kAnyType = 255;

// Schemas that must all hold. With none, any value will do.
using AllOf = std::vector<const Json*>;

// A keyword of a schema, for an error to point at.
struct Keyword {
  const Json* schema;
  std::string_view name;
};

struct Pattern {
  std::string regex;
  Keyword keyword;
};

struct Member {
  std::string name;
  AllOf value = {};
  bool required = false;
};

// A schema that the value must fail: that of `not`, or another branch of `oneOf`.
struct Rival {
  const Json* schema;
  Keyword keyword;
};

struct Unenforced {
  Types types;  // It matters only for these.
  Keyword keyword;
};

// Every valid value fits the fields, so that two shapes which cannot meet prove their schemas
// disjoint.
struct Shape {
  Types types = kAnyType;
  bool typed = false;     // By type, enum or const.
  Types constrained = 0;  // The types that some other keyword speaks of.

  // If listed, the only strings and numbers. A number comes with its spelling.
  bool listed = false;
  std::set<std::string> strings;
  std::map<Number, std::string> numbers;

  NumberRange range;

  Count length;
  std::vector<Pattern> patterns;
  std::vector<Language> formats;

  Count item_count;
  std::vector<AllOf> first_items;
  AllOf other_items;

  std::vector<Member> members;
  AllOf names;  // Of all members.
  AllOf other_values;
  std::optional<Pattern> other_names;  // If set, only these have other_values.
  bool declares_members = false;       // By a `properties` that is not empty.
  bool invites_others = false;         // By a keyword that allows them in so many words.
  Count member_count;
  const Json* counts_members = nullptr;  // The last schema to narrow member_count.

  std::vector<Rival> rivals;
  std::vector<Unenforced> unenforced;
};

// One way through the anyOf, oneOf and enum of some schemas.
struct Branch {
  AllOf schemas;                   // Whose own keywords apply.
  std::vector<const Json*> lists;  // Each a scalar, or an array of which the scalars count.
  std::vector<Rival> rivals;
};

class Schema;

Shape read_shape(const Branch& branch, const Schema& schema, Budget& budget);

}  // namespace headrace::text::grammar
