// What may follow `is`.
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

template <bool (*holds)(const Value&)>
Value property(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return holds(self);
}

template <class... Types>
bool has_type(const Value& value) {
  return (value.is<Types>() || ...);
}

template <bool truth>
bool is_constant(const Value& value) {
  return value.is<bool>() && value.truthy() == truth;
}

template <bool (*test)(char32_t)>
bool has_case(const Value& value) {
  return all_cased(to_text(value).view(), test);
}

template <int remainder>
bool has_parity(const Value& value) {
  return equal(apply(Operator::modulo, value, 2), remainder);
}

bool is_defined(const Value& value) { return !value.is<Undefined>(); }
bool is_mapping(const Value& value) { return value.dict() != nullptr; }

// Anything with a length and subscripts, which an undefined value has too.
bool is_sequence(const Value& value) {
  if (const List* list = value.list()) return list->is_sequence();
  return has_type<Text, Undefined>(value) || is_mapping(value);
}

bool is_iterable(const Value& value) {
  return is_sequence(value) || value.list() != nullptr || value.loop() != nullptr;
}

Value required(const Value& argument) {
  if (argument.is<Omitted>()) argument.refuse("test against");
  return argument;
}

template <Operator op>
Value relation(const Value& self, const Arguments& arguments) {
  const auto [other] = arguments.bind("other");
  return apply(op, self, required(other));
}

Value divisible(const Value& self, const Arguments& arguments) {
  const auto [divisor] = arguments.bind("num");
  return equal(apply(Operator::modulo, self, divisor), 0);
}

Value same(const Value& self, const Arguments& arguments) {
  const auto [other] = arguments.bind("other");
  return self.type_name() == required(other).type_name() && self.list() == other.list() &&
         self.dict() == other.dict() && is_defined(self) && equal(self, other);
}

constexpr auto kTests = std::to_array<Builtin>({
    {"boolean", property<has_type<bool>>},
    {"callable", property<has_type<Function, Macro, Undefined>>},
    {"defined", property<is_defined>},
    {"divisibleby", divisible},
    {"even", property<has_parity<0>>},
    {"false", property<is_constant<false>>},
    {"float", property<has_type<double>>},
    {"in", relation<Operator::in>},
    {"integer", property<has_type<Integer>>},
    {"iterable", property<is_iterable>},
    {"lower", property<has_case<is_lower>>},
    {"mapping", property<is_mapping>},
    {"none", property<has_type<None>>},
    {"number", property<has_type<bool, Integer, double>>},
    {"odd", property<has_parity<1>>},
    {"sameas", same},
    {"sequence", property<is_sequence>},
    {"string", property<has_type<Text>>},
    {"true", property<is_constant<true>>},
    {"undefined", property<has_type<Undefined>>},
    {"upper", property<has_case<is_upper>>},
    {"==", relation<Operator::equal>},
    {"eq", relation<Operator::equal>},
    {"equalto", relation<Operator::equal>},
    {"!=", relation<Operator::not_equal>},
    {"ne", relation<Operator::not_equal>},
    {"<", relation<Operator::less>},
    {"lt", relation<Operator::less>},
    {"lessthan", relation<Operator::less>},
    {"<=", relation<Operator::less_equal>},
    {"le", relation<Operator::less_equal>},
    {">", relation<Operator::greater>},
    {"gt", relation<Operator::greater>},
    {"greaterthan", relation<Operator::greater>},
    {">=", relation<Operator::greater_equal>},
    {"ge", relation<Operator::greater_equal>},
});

}  // namespace

const Builtin* find_test(std::string_view name) { return find_builtin(kTests, name); }

}  // namespace headrace::text::jinja
