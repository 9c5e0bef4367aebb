// Filters, tests, methods and global functions.
#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace headrace::text::jinja {

struct Arguments {
  struct Named {
    Text name;
    Value value;
  };

  // One value for each parameter, Omitted where the call gives none. Throws an Error if the call
  // gives more.
  template <class... Names>
  std::array<Value, sizeof...(Names)> bind(const Names&... names) const {
    std::array<Value, sizeof...(Names)> values;
    bind_into(std::array<std::string_view, sizeof...(Names)>{std::string_view(names)...}, values);
    return values;
  }
  void bind_into(std::span<const std::string_view> names, std::span<Value> values) const;

  Value named_as_dict() const;

  std::string_view callee;
  std::vector<Value> positional;
  std::vector<Named> named;
};

struct Builtin {
  // Throws an Error that names the builtin if it has no implementation.
  Value operator()(const Value& self, Arguments arguments) const;

  std::string_view name;
  Value (*implementation)(const Value& self, const Arguments& arguments) = nullptr;
};

// These return null for an unknown name.
const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name);
const Builtin* find_filter(std::string_view name);
const Builtin* find_sequence_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_function(std::string_view name);
const Builtin* find_method(const Value& self, std::string_view name);

// These throw an Error instead.
const Builtin& expect_filter(std::string_view name);
const Builtin& expect_test(std::string_view name);

// Jinja's sandbox hides methods such as `append`, and with them the keys of the same names.
bool is_mutating_method(const Value& self, std::string_view name);

Value tojson(const Value& self, const Arguments& arguments);

// Readers of common arguments: a string or a number of spaces; a string or None; a count that is
// unlimited when negative or left out.
Text indentation(const Value& width);
std::optional<Text> optional_text(const Value& value);
std::size_t optional_limit(const Value& value);

}  // namespace headrace::text::jinja
