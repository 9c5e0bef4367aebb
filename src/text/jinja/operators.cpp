#include "text/jinja/operators.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>
#include <set>

#include "base/error.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

[[noreturn]] void refuse_pair(std::string_view verb, const Value& left, const Value& right) {
  if (left.is<Undefined>()) left.refuse(verb);
  right.refuse(fmt::format("{} {} and", verb, left.type_name()));
}

Integer checked(Integer value, bool overflowed = false) {
  if (overflowed || value > kMaxInteger || value < -kMaxInteger) fail("an integer is too large");
  return value;
}

Integer product(Integer left, Integer right) {
  Integer result = 0;
  const bool overflowed = __builtin_mul_overflow(left, right, &result);
  return checked(result, overflowed);
}

Integer integer_power(Integer base, Integer exponent) {
  Integer result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result = product(result, base);
    if (exponent > 1) base = product(base, base);
  }
  return result;
}

// Python's remainder has the divisor's sign.
template <class Number>
Number floored(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

Integer integer_arithmetic(Operator op, Integer left, Integer right) {
  switch (op) {
    case Operator::add:
      return checked(left + right);
    case Operator::subtract:
      return checked(left - right);
    case Operator::multiply:
      return product(left, right);
    case Operator::floor_divide:
      return (left - floored(left % right, right)) / right;
    case Operator::modulo:
      return floored(left % right, right);
    default:
      return integer_power(left, right);
  }
}

double float_arithmetic(Operator op, double left, double right) {
  switch (op) {
    case Operator::add:
      return left + right;
    case Operator::subtract:
      return left - right;
    case Operator::multiply:
      return left * right;
    case Operator::divide:
      return left / right;
    case Operator::floor_divide:
      return std::round((left - floored(std::fmod(left, right), right)) / right);
    case Operator::modulo:
      return std::copysign(floored(std::fmod(left, right), right), right);
    default:
      break;
  }
  const double power = std::pow(left, right);
  if (!std::isfinite(power)) fail("{} to the power of {} is out of range", left, right);
  return power;
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  static constexpr std::array kVerbs = {"add",    "subtract", "multiply",    "divide",
                                        "divide", "divide",   "exponentiate"};
  const auto x = left.number();
  const auto y = right.number();
  if (!x || !y) refuse_pair(kVerbs.at(static_cast<std::size_t>(op)), left, right);
  if (*y == 0 && op >= Operator::divide && op <= Operator::modulo) fail("division by zero");
  const auto i = left.integer();
  const auto j = right.integer();
  if (!i || !j || op == Operator::divide || (op == Operator::power && *j < 0)) {
    return float_arithmetic(op, *x, *y);
  }
  return integer_arithmetic(op, *i, *j);
}

bool is_list_or_tuple(const List* list) { return list != nullptr && list->is_list_or_tuple(); }

bool are_like_sequences(const Value& left, const Value& right) {
  return is_list_or_tuple(left.list()) && right.list() != nullptr &&
         left.list()->kind == right.list()->kind;
}

Value add(const Value& left, const Value& right) {
  const auto* head = left.as<Text>();
  const auto* tail = right.as<Text>();
  if (head != nullptr && tail != nullptr) {
    if (head->is_markup() || tail->is_markup())
      return escape_html(*head).append(escape_html(*tail));
    return Text(*head).append(*tail);
  }
  if (!are_like_sequences(left, right)) return arithmetic(Operator::add, left, right);
  const std::vector<Value>& first = left.list()->items;
  const std::vector<Value>& second = right.list()->items;
  check_item_count(first.size() + second.size());
  std::vector<Value> items;
  items.reserve(first.size() + second.size());
  items.insert(items.end(), first.begin(), first.end());
  items.insert(items.end(), second.begin(), second.end());
  return make_list(std::move(items), left.list()->kind);
}

Value repeat(const Value& sequence, std::size_t times) {
  if (const auto* text = sequence.as<Text>()) {
    Text out = Text().with_markup(text->is_markup());
    for (Text doubled = *text; times > 0; times /= 2) {
      if (times % 2 == 1) out.append(doubled);
      if (times > 1) doubled.append(doubled);
    }
    return out;
  }
  const std::vector<Value>& once = sequence.list()->items;
  check_item_count(times * once.size());
  std::vector<Value> items(times * once.size());
  for (std::size_t i = 0; i < items.size(); ++i) items[i] = once[i % once.size()];
  return make_list(std::move(items), sequence.list()->kind);
}

Value multiply(const Value& left, const Value& right) {
  const Value& sequence = left.integer() ? right : left;
  const Value& times = left.integer() ? left : right;
  if (!times.integer() || !(sequence.is<Text>() || is_list_or_tuple(sequence.list()))) {
    return arithmetic(Operator::multiply, left, right);
  }
  return repeat(sequence, std::max<std::int64_t>(times.expect_index(), 0));
}

std::partial_ordering compare(const Value& left, const Value& right) {
  spend(1);
  if (const auto i = left.integer(), j = right.integer(); i && j) return *i <=> *j;
  if (const auto x = left.number(), y = right.number(); x && y) return *x <=> *y;
  if (left.is<Text>() && right.is<Text>()) {
    spend_bytes(std::min(left.expect_text().size(), right.expect_text().size()));
    return left.expect_text().view() <=> right.expect_text().view();
  }
  if (!are_like_sequences(left, right)) refuse_pair("compare", left, right);
  const std::vector<Value>& first = left.list()->items;
  const std::vector<Value>& second = right.list()->items;
  const auto [a, b] = std::ranges::mismatch(first, second, equal);
  return a != first.end() && b != second.end() ? compare(*a, *b) : first.size() <=> second.size();
}

bool contains(const Value& container, const Value& item) {
  if (const auto* text = container.as<Text>()) {
    if (!item.is<Text>()) item.refuse("search a string for");
    return find(text->view(), item.expect_text().view()) != Text::kNowhere;
  }
  if (const Dict* dict = container.dict()) return dict->find(item) != nullptr;
  return std::ranges::any_of(Items(container), [&](const Value& one) { return equal(one, item); });
}

bool equal_dicts(const Dict& left, const Dict& right) {
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(entry.key);
           return other != nullptr && equal(entry.value, *other);
         });
}

}  // namespace

Value apply(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::add:
      return add(left, right);
    case Operator::multiply:
      return multiply(left, right);
    case Operator::modulo:
      if (left.is<Text>()) return format_percent(left.expect_text(), right);
      return arithmetic(op, left, right);
    case Operator::concatenate:
      return to_text(left).with_markup(false).append(to_text(right));
    case Operator::equal:
      return equal(left, right);
    case Operator::not_equal:
      return !equal(left, right);
    case Operator::less:
      return less(left, right);
    case Operator::less_equal:
      return std::is_lteq(compare(left, right));
    case Operator::greater:
      return std::is_gt(compare(left, right));
    case Operator::greater_equal:
      return std::is_gteq(compare(left, right));
    case Operator::in:
      return contains(right, left);
    case Operator::not_in:
      return !contains(right, left);
    default:
      return arithmetic(op, left, right);
  }
}

bool equal(const Value& left, const Value& right) {
  spend(1);
  if (const auto* text = left.as<Text>()) {
    const auto* other = right.as<Text>();
    if (other == nullptr || other->size() != text->size()) return false;
    spend_bytes(text->size());
    return text->view() == other->view();
  }
  if (left.number() && right.number()) return std::is_eq(compare(left, right));
  if (const List* list = left.list()) {
    return right.list() != nullptr && right.list()->kind == list->kind &&
           std::ranges::equal(list->items, right.list()->items, equal);
  }
  if (const Dict* dict = left.dict()) {
    return right.dict() != nullptr && equal_dicts(*dict, *right.dict());
  }
  if (left.is<Namespace>() && right.is<Namespace>()) {
    return left.as<Namespace>()->members == right.as<Namespace>()->members;
  }
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

bool less(const Value& left, const Value& right) { return std::is_lt(compare(left, right)); }

std::vector<std::size_t> sorted_order(const std::vector<Value>& keys, bool reverse) {
  const auto before = [&](std::size_t a, std::size_t b) {
    return reverse ? less(keys[b], keys[a]) : less(keys[a], keys[b]);
  };
  // A tree keeps equal keys in order, and stays in bounds when NaN makes the order inconsistent.
  std::multiset<std::size_t, decltype(before)> order(before);
  for (std::size_t i = 0; i < keys.size(); ++i) order.insert(i);
  return {order.begin(), order.end()};
}

}  // namespace headrace::text::jinja
