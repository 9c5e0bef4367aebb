#include "text/jinja/builtins.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/operators.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {

void Arguments::bind_into(std::span<const std::string_view> names, std::span<Value> values) const {
  if (positional.size() > names.size()) {
    fail("{} takes at most {} arguments, not {}", callee, names.size(), positional.size());
  }
  std::ranges::copy(positional, values.begin());
  for (const auto& [name, value] : named) {
    spend(names.size() * (1 + (name.size() / kBytesPerStep)));
    const std::size_t index = std::ranges::find(names, name.view()) - names.begin();
    if (index == names.size()) fail("{} has no parameter '{}'", callee, excerpt(name.view()));
    if (!values[index].is<Omitted>()) fail("{} is given '{}' twice", callee, excerpt(name.view()));
    values[index] = value;
  }
}

Value Arguments::named_as_dict() const {
  Dict dict;
  for (const auto& [name, value] : named) dict.set(name, value);
  return make_dict(std::move(dict));
}

Value Builtin::operator()(const Value& self, Arguments arguments) const {
  if (implementation == nullptr) fail("{}() is not supported", name);
  spend(1 + arguments.positional.size() + arguments.named.size());
  arguments.callee = name;
  return implementation(self, arguments);
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

const Builtin& expect_filter(std::string_view name) {
  const Builtin* filter = find_filter(name);
  if (filter == nullptr) fail("the filter '{}' is not supported", excerpt(name));
  return *filter;
}

const Builtin& expect_test(std::string_view name) {
  const Builtin* test = find_test(name);
  if (test == nullptr) fail("the test '{}' is not supported", excerpt(name));
  return *test;
}

Text indentation(const Value& width) {
  if (width.is<Text>()) return width.expect_text();
  return apply(Operator::multiply, Text(" "), width).expect_text();
}

std::optional<Text> optional_text(const Value& value) {
  return value.given() ? std::optional(value.expect_text()) : std::nullopt;
}

std::size_t optional_limit(const Value& value) {
  if (!value.given() || value.expect_index() < 0) return kUnlimited;
  return value.expect_index();
}

}  // namespace headrace::text::jinja
