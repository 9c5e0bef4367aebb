#include "chat/call_values.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cmath>

#include "base/trim.h"
#include "chat/literal.h"
#include "text/json_text.h"
#include "text/utf8.h"

namespace headrace::chat {
namespace {

constexpr unsigned kContainers = ValueType::array | ValueType::object;

const Json* member(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

unsigned kind_of_number(double number) {
  return number == std::floor(number) ? ValueType::integer : ValueType::fraction;
}

unsigned kind_of_value(const Json& value) {
  if (value.is_number()) return kind_of_number(value.get<double>());
  if (value.is_string()) return ValueType::string;
  if (value.is_boolean()) return ValueType::boolean;
  if (value.is_null()) return ValueType::null;
  return value.is_array() ? ValueType::array : ValueType::object;
}

unsigned kind_of_json(std::string_view json) {
  if (json.starts_with('{')) return ValueType::object;
  if (json.starts_with('[')) return ValueType::array;
  if (json.starts_with('"')) return ValueType::string;
  if (json == "null") return ValueType::null;
  if (json == "true" || json == "false") return ValueType::boolean;
  double number = 0;
  std::from_chars(json.data(), json.data() + json.size(), number);
  return kind_of_number(number);
}

unsigned kinds_named(const Json& name) {
  if (name == "string") return ValueType::string;
  if (name == "integer") return ValueType::integer;
  if (name == "number") return ValueType::integer | ValueType::fraction;
  if (name == "boolean") return ValueType::boolean;
  if (name == "null") return ValueType::null;
  if (name == "array") return ValueType::array;
  return name == "object" ? ValueType::object : ValueType::unknown;
}

template <class KindsOf>
unsigned any_of(const Json* list, const KindsOf& kinds_of) {
  if (list == nullptr || !list->is_array()) return ValueType::unknown;
  unsigned kinds = 0;
  for (const Json& item : *list) kinds |= kinds_of(item);
  return kinds;
}

// Works out one parameter's kinds. References may form cycles, so its effort is limited.
class SchemaReader {
 public:
  SchemaReader(const Json& root, const std::string& parameter)
      : root_(root), parameter_(parameter) {}

  unsigned read() { return combine(root_, &SchemaReader::of_parameter, 0); }

 private:
  static constexpr int kMaxDepth = 32;
  static constexpr std::size_t kMaxSteps = 100'000;
  static constexpr std::size_t kStepsPerVisit = 16;

  using Own = unsigned (SchemaReader::*)(const Json& schema, int depth);

  // What a schema says itself, narrowed by those that it refers to.
  unsigned combine(const Json& schema, Own own, int depth) {
    if (!schema.is_object() || depth > kMaxDepth || steps_ > kMaxSteps) return ValueType::unknown;
    steps_ += kStepsPerVisit;
    for (const Json& value : schema) steps_ += 1 + value.size() / 8;
    const auto inner = [&](const Json& part) { return combine(part, own, depth + 1); };
    bool offers_null = false;
    const auto alternative = [&](const Json& part) {
      const unsigned kinds = inner(part);
      offers_null = offers_null || (kinds != ValueType::unknown && (kinds & ValueType::null) != 0);
      // An alternative that lacks the parameter is not the one that the model is writing.
      return own == &SchemaReader::of_parameter && kinds == ValueType::unknown ? 0 : kinds;
    };
    unsigned kinds = (this->*own)(schema, depth);
    if (const Json* target = resolve(member(schema, "$ref"))) kinds &= inner(*target);
    if (const Json* all = member(schema, "allOf"); all != nullptr && all->is_array()) {
      for (const Json& part : *all) kinds &= inner(part);
    }
    for (const char* keyword : {"anyOf", "oneOf"}) {
      if (const unsigned some = any_of(member(schema, keyword), alternative)) kinds &= some;
    }
    if (offers_null) kinds &= ValueType::any;
    const Json* nullable = member(schema, "nullable");
    return nullable != nullptr && *nullable == true ? kinds | ValueType::null : kinds;
  }

  unsigned of_parameter(const Json& schema, int depth) {
    const Json* properties = member(schema, "properties");
    const Json* found = properties != nullptr ? member(*properties, parameter_) : nullptr;
    if (found == nullptr) found = member(schema, "additionalProperties");
    return found != nullptr ? combine(*found, &SchemaReader::of_value, depth + 1)
                            : unsigned{ValueType::unknown};
  }

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is an Own.
  unsigned of_value(const Json& schema, int /*depth*/) {
    unsigned kinds = any_of(member(schema, "enum"), kind_of_value);
    if (const Json* constant = member(schema, "const")) kinds &= kind_of_value(*constant);
    if (const Json* type = member(schema, "type")) {
      kinds &= type->is_array() ? any_of(type, kinds_named) : kinds_named(*type);
    }
    return kinds;
  }

  const Json* resolve(const Json* reference) {
    if (reference == nullptr || !reference->is_string()) return nullptr;
    return text::follow_reference(root_, reference->get_ref<const std::string&>(), steps_);
  }

  const Json& root_;
  const std::string& parameter_;
  std::size_t steps_ = 0;
};

Json read_literal(std::string_view text) {
  const std::optional<std::string> json = literal_to_json(text::repair_utf8(text));
  return json ? parse_json(*json, "a tool call") : Json();
}

}  // namespace

// The kinds that a text becomes if it spells one.
unsigned ValueType::conversions() const {
  if (kinds_ == unknown) return kContainers;
  if ((kinds_ & string) != 0) return kinds_ & (null | kContainers);
  return kinds_ | kContainers;
}

bool ValueType::is_string(std::string_view start) const {
  const unsigned kinds = conversions();
  if (kinds == 0) return true;
  start = trim(start);
  if ((kinds_ & string) == 0 || start.empty()) return false;
  if (start.front() == '{') return (kinds & object) == 0;
  if (start.front() == '[' || start.front() == '(') return (kinds & array) == 0;
  const auto may_be = [&](std::string_view word) { return word.starts_with(start); };
  return (kinds & null) == 0 || !(may_be("null") || may_be("None"));
}

std::string ValueType::to_json(std::string_view value) const {
  std::optional<std::string> json = literal_to_json(value);
  // Prose in brackets can look like a tuple, so only a schema that wants an array makes it one.
  const bool tuple = trim(value).starts_with('(');
  const bool wanted = !tuple || (kinds_ != unknown && (kinds_ & array) != 0);
  if (json && wanted && (kind_of_json(*json) & conversions()) != 0) return std::move(*json);
  return text::json_string(value);
}

ValueType parameter_type(const Json* schema, const std::string& parameter) {
  return schema != nullptr ? ValueType(SchemaReader(*schema, parameter).read()) : ValueType();
}

std::optional<JsonCall> read_json_call(std::string_view text) {
  const Json whole = read_literal(text);
  const Json* name = member(whole, "name");
  if (name == nullptr || !name->is_string() || *name == "") return std::nullopt;
  JsonCall call{name->get<std::string>(), {}};
  const Json* given = member(whole, "arguments");
  if (given == nullptr) given = member(whole, "parameters");
  if (given == nullptr || given->is_null()) return call;

  const Json arguments = given->is_string() ? read_literal(given->get<std::string>()) : *given;
  if (!arguments.is_object()) return std::nullopt;
  for (const auto& [key, value] : arguments.items()) call.arguments.emplace_back(key, value.dump());
  return call;
}

}  // namespace headrace::chat
