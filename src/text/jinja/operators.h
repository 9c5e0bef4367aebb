#pragma once

#include <cstdint>
#include <vector>

#include "text/jinja/value.h"

namespace headrace::text::jinja {

enum class Operator : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

Value apply(Operator op, const Value& left, const Value& right);

bool equal(const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

// The indices of the keys, in the order that sorts them. Equal keys keep their order.
std::vector<std::size_t> sorted_order(const std::vector<Value>& keys, bool reverse);

}  // namespace headrace::text::jinja
