#include "text/grammar/shape.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "text/grammar/formats.h"
#include "text/grammar/schema.h"

namespace headrace::text::grammar {
namespace {

constexpr Number kInfinity = std::numeric_limits<Number>::infinity();

Types type_named(const Json& name) {
  static const std::map<std::string, Types> types = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  const auto found = name.is_string() ? types.find(name.get<std::string>()) : types.end();
  return found == types.end() ? 0 : found->second;
}

// The types that an assertion speaks of, if no automaton can check it. Any keyword that is neither
// here nor read below is an annotation, as JSON Schema has it.
Types unenforceable(const std::string& keyword) {
  static const std::map<std::string, Types> keywords = {
      {"$dynamicRef", kAnyType},      {"$recursiveRef", kAnyType},
      {"contains", kArray},           {"dependencies", kObject},
      {"dependentRequired", kObject}, {"dependentSchemas", kObject},
      {"unevaluatedItems", kArray},   {"unevaluatedProperties", kObject}};
  const auto found = keywords.find(keyword);
  return found == keywords.end() ? 0 : found->second;
}

Number number_of(const Json& value) {
  if (value.is_number_unsigned()) return value.get<std::uint64_t>();
  if (value.is_number_integer()) return value.get<std::int64_t>();
  return value.get<double>();
}

bool is_true(const Json* value) {
  return value != nullptr && value->is_boolean() && value->get<bool>();
}

// Reads one schema's own keywords into a shape.
class Reader {
 public:
  Reader(const Json& source, const Schema& schema, Shape& shape)
      : source_(source), schema_(schema), shape_(shape) {}

  void read_all_but_values() {
    read_type();
    read_numbers();
    read_strings();
    read_array();
    read_object();
    for (const auto& [keyword, value] : source_.get_ref<const Json::object_t&>()) {
      const Types types = unenforceable(keyword);
      const bool idle = value.is_null() || (is_true(&value) && keyword != "contains");
      if (types != 0 && !idle) cannot_enforce(keyword, types);
    }
    if (find("if") && (find("then") || find("else"))) cannot_enforce("if", kAnyType);
  }

  // Once all schemas have named their members and counted their first items.
  void read_values() {
    read_item_values();
    read_member_values();
  }

  // The names in `properties`, then those in `required`.
  template <class Visit>
  void for_each_name(const Visit& visit) {
    if (const Json* properties = get("properties", kObject, Json::value_t::object)) {
      for (const auto& item : properties->items()) visit(item.key(), false);
      shape_.declares_members |= !properties->empty();
    }
    const Json* required = get("required", kObject, Json::value_t::array);
    if (required == nullptr) return;
    for (const Json& name : *required) {
      if (name.is_string()) {
        visit(name.get<std::string>(), true);
      } else {
        schema_.refuse({&source_, "required"}, "must hold only strings");
      }
    }
  }

 private:
  const Json* find(const char* keyword) const {
    const auto found = source_.find(keyword);
    return found == source_.end() ? nullptr : &*found;
  }

  // Some clients write null for a keyword that is not set.
  const Json* get(const char* keyword, Types types) {
    const Json* value = find(keyword);
    if (value == nullptr || value->is_null()) return nullptr;
    shape_.constrained |= types;
    return value;
  }

  const Json* get(const char* keyword, Types types, Json::value_t expected) {
    const Json* value = get(keyword, types);
    if (value == nullptr || value->type() == expected) return value;
    schema_.refuse(
        {&source_, keyword},
        fmt::format("must be of type {}, not {}", Json(expected).type_name(), value->type_name()));
    return nullptr;
  }

  std::optional<Number> number(const char* keyword, Types types) {
    const Json* value = get(keyword, types);
    if (value == nullptr) return std::nullopt;
    if (value->is_number()) return number_of(*value);
    schema_.refuse({&source_, keyword}, "must be a number");
    return std::nullopt;
  }

  // Clamped: no reply is long enough to tell.
  std::optional<std::uint32_t> count(const char* keyword, Types types, std::uint32_t most) {
    const std::optional<Number> value = number(keyword, types);
    if (!value) return std::nullopt;
    if (*value >= 0 && *value == std::floor(*value))
      return static_cast<std::uint32_t>(std::min<Number>(*value, most));
    schema_.refuse({&source_, keyword}, "must be a whole number that is not negative");
    return std::nullopt;
  }

  void read_count(const char* least, const char* most, Types types, Count& into) {
    into.least = std::max(into.least, count(least, types, kUnbounded - 1).value_or(0));
    into.most = std::min(into.most, count(most, types, kUnbounded).value_or(kUnbounded));
  }

  void cannot_enforce(std::string_view keyword, Types types) {
    shape_.unenforced.push_back({types, {&source_, keyword}});
  }

  void read_type() {
    const Json* type = get("type", 0);
    if (type == nullptr) return;
    Types types = 0;
    for (const Json& name : *type) {  // A lone string is a range of one.
      if (type_named(name) == 0) {
        schema_.refuse({&source_, "type"},
                       "must name null, boolean, integer, number, string, array or object");
        return;
      }
      types |= type_named(name);
    }
    shape_.types &= types;
    shape_.typed = true;
  }

  // The tighter of a pair of bounds, times `sign`, so that greater is tighter.
  Number bound(const char* inclusive, const char* exclusive, int sign) {
    const auto read = [&](const char* keyword, bool excluded) {
      const std::optional<Number> value = number(keyword, kNumber);
      if (!value) return -kInfinity;
      return excluded ? std::nextafter(sign * *value, kInfinity) : sign * *value;
    };
    // In draft 4 the exclusive keyword is a flag on the other.
    if (const Json* flag = find(exclusive); flag != nullptr && flag->is_boolean())
      return read(inclusive, is_true(flag));
    return std::max(read(inclusive, false), read(exclusive, true));
  }

  void read_numbers() {
    NumberRange& range = shape_.range;
    range.least = std::max(range.least, bound("minimum", "exclusiveMinimum", 1));
    range.most = std::min(range.most, -bound("maximum", "exclusiveMaximum", -1));
    const std::optional<Number> divisor = number("multipleOf", kNumber);
    if (!divisor) return;
    const bool small =
        *divisor >= 1 && *divisor <= kMaxMultiple && *divisor == std::floor(*divisor);
    const std::uint32_t multiple =
        small ? std::lcm(static_cast<std::uint32_t>(*divisor), std::max(range.multiple_of, 1U))
              : kUnbounded;
    if (multiple > kMaxMultiple) return cannot_enforce("multipleOf", kNumber);
    range.multiple_of = multiple;
  }

  void read_strings() {
    read_count("minLength", "maxLength", kString, shape_.length);
    if (const Json* pattern = get("pattern", kString, Json::value_t::string))
      shape_.patterns.push_back({pattern->get<std::string>(), {&source_, "pattern"}});
    const Json* format = get("format", 0, Json::value_t::string);
    if (format == nullptr) return;
    const auto& name = format->get_ref<const std::string&>();
    if (Language language = format_language(name)) {
      shape_.formats.push_back(std::move(language));
      shape_.constrained |= kString;
    } else if (name == "regex" || name == "uri-template") {
      cannot_enforce("format", kString);
    }
  }

  // Before draft 2020-12, a tuple was an array in `items`, and the rest `additionalItems`.
  std::pair<const Json*, const Json*> first_and_other_items() {
    const Json* items = get("items", kArray);
    if (items != nullptr && items->is_array()) return {items, get("additionalItems", kArray)};
    return {get("prefixItems", kArray, Json::value_t::array), items};
  }

  void read_array() {
    read_count("minItems", "maxItems", kArray, shape_.item_count);
    if (is_true(find("uniqueItems")) && shape_.item_count.most > 1)
      cannot_enforce("uniqueItems", kArray);
    if (const Json* first = first_and_other_items().first)
      shape_.first_items.resize(std::max(shape_.first_items.size(), first->size()));
  }

  void read_item_values() {
    const auto [first, other] = first_and_other_items();
    for (std::size_t i = 0; i < shape_.first_items.size(); ++i) {
      const Json* item = first != nullptr && i < first->size() ? &(*first)[i] : other;
      if (item != nullptr) shape_.first_items[i].push_back(item);
    }
    if (other != nullptr) shape_.other_items.push_back(other);
  }

  void read_object() {
    const Count before = shape_.member_count;
    read_count("minProperties", "maxProperties", kObject, shape_.member_count);
    if (!shape_.member_count.covers(before)) shape_.counts_members = &source_;
    if (const Json* names = get("propertyNames", kObject)) shape_.names.push_back(names);
  }

  void read_member_values() {
    const Json* others = get("additionalProperties", kObject);
    const Json* patterns = get("patternProperties", kObject, Json::value_t::object);
    const bool has_patterns = patterns != nullptr && !patterns->empty();
    std::unordered_map<std::string_view, const Json*> own;
    if (const Json* properties = get("properties", kObject, Json::value_t::object)) {
      for (const auto& [name, value] : properties->get_ref<const Json::object_t&>())
        own[name] = &value;
    }
    for (Member& member : shape_.members) {
      if (const auto found = own.find(member.name); found != own.end()) {
        member.value.push_back(found->second);
      } else if (others != nullptr && !has_patterns) {
        member.value.push_back(others);
      }
    }
    if (has_patterns) {
      if (patterns->size() > 1 || !shape_.members.empty() || shape_.other_names)
        return cannot_enforce("patternProperties", kObject);
      shape_.other_names = {patterns->begin().key(), {&source_, "patternProperties"}};
      others = &patterns->front();
    }
    if (others == nullptr) return;
    shape_.other_values.push_back(others);
    shape_.invites_others |= !others->is_boolean() || is_true(others);
  }

  const Json& source_;
  const Schema& schema_;
  Shape& shape_;
};

void read_list(const Json& list, Shape& shape, Budget& budget) {
  Types types = 0;
  std::set<std::string> strings;
  std::map<Number, std::string> numbers;
  const auto add = [&](const Json& value) {
    budget.spend(24);
    if (value.is_null()) types |= kNull;
    if (value.is_boolean()) types |= value.get<bool>() ? kTrue : kFalse;
    if (value.is_string()) {
      const auto& text = value.get_ref<const std::string&>();
      budget.spend(text.size() / 4);
      if (shape.listed && !shape.strings.contains(text)) return;
      strings.insert(text);
      types |= kString;
    } else if (value.is_number()) {
      const Number number = number_of(value);
      const bool whole = number == std::floor(number);
      const Types type = whole ? kInteger : kFraction;
      if ((shape.types & type) == 0 || (shape.listed && !shape.numbers.contains(number))) return;
      numbers[number] = whole && std::abs(number) < 0x1p63L
                            ? std::to_string(static_cast<std::int64_t>(number))
                            : value.dump();
      types |= type;
    }
  };
  if (list.is_array()) {
    std::ranges::for_each(list, add);
  } else {
    add(list);
  }
  shape.types &= types;
  shape.strings = std::move(strings);
  shape.numbers = std::move(numbers);
  shape.typed = shape.listed = true;
}

}  // namespace

Shape read_shape(const Branch& branch, const Schema& schema, Budget& budget) {
  Shape shape;
  shape.rivals = branch.rivals;
  budget.spend(sizeof shape / 4 + 6 * shape.rivals.size());
  std::unordered_map<std::string, std::size_t> positions;
  for (const Json* source : branch.schemas) {
    budget.spend(64 + 8 * source->size());
    Reader reader(*source, schema, shape);
    reader.read_all_but_values();
    reader.for_each_name([&](const std::string& name, bool required) {
      budget.spend(24 + name.size() / 2);
      const auto [entry, is_new] = positions.try_emplace(name, shape.members.size());
      if (is_new) shape.members.push_back({name});
      shape.members[entry->second].required |= required;
    });
  }
  if (shape.members.size() > kMaxProperties)
    fail("a schema's object has {} properties; the limit is {}", shape.members.size(),
         kMaxProperties);
  for (const Pattern& pattern : shape.patterns) budget.spend(pattern.regex.size() / 4);
  for (const Json* source : branch.schemas) {
    budget.spend(8 * (shape.members.size() + shape.first_items.size()));
    Reader(*source, schema, shape).read_values();
  }
  for (const Json* list : branch.lists) read_list(*list, shape, budget);
  return shape;
}

}  // namespace headrace::text::grammar
