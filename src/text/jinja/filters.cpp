// Filters on strings and numbers.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

template <Text (*transform)(const Text&)>
Value on_text(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return transform(to_text(self));
}

Text unchanged(const Text& text) { return text; }
Text mark_safe(const Text& text) { return text.with_markup(true); }

Value or_default(const Value& self, const Arguments& arguments) {
  const auto [fallback, boolean] = arguments.bind("default_value", "boolean");
  if (!self.is<Undefined>() && (self.truthy() || !boolean.truthy())) return self;
  return fallback.is<Omitted>() ? Text() : fallback;
}

Value trim(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.bind("chars");
  return strip(to_text(self), Side::both, optional_text(characters));
}

Value replace_text(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind("old", "new", "count");
  return replace(to_text(self).with_markup(false), to_text(old), to_text(replacement),
                 optional_limit(count));
}

Value indent(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind("width", "first", "blank");
  const Text margin = indentation(width.given() ? width : 4);
  Text out = first.truthy() ? margin : Text();
  const std::vector<Text> lines = split_lines(Text(self.expect_text()).append("\n"), false);
  for (const Text& line : lines) {
    if (&line != lines.data()) {
      out.append("\n", self.origin());
      if (!line.empty() || blank.truthy()) out.append(margin);
    }
    out.append(line);
  }
  return out.with_markup(self.expect_text().is_markup());
}

Value format(const Value& self, const Arguments& arguments) {
  if (arguments.named.empty()) {
    return format_percent(to_text(self), make_list(arguments.positional, List::Kind::tuple));
  }
  if (!arguments.positional.empty()) fail("format takes values by position or by name, not both");
  return format_percent(to_text(self), arguments.named_as_dict());
}

// The number that the whole text spells, give or take surrounding whitespace.
template <class Number, class... Base>
std::optional<Number> parse(const Text& text, Base... base) {
  const Text stripped = strip(text, Side::both);
  spend(stripped.size());
  std::string digits(stripped.view());
  std::erase(digits, '_');
  const char* end = digits.data() + digits.size();
  Number number{};
  const auto [stop, error] =
      std::from_chars(digits.data() + (digits.starts_with('+') ? 1 : 0), end, number, base...);
  return stop == end && error == std::errc() ? std::optional(number) : std::nullopt;
}

std::optional<double> read_number(const Value& value) {
  if (value.is<Undefined>()) value.refuse("convert");
  return value.is<Text>() ? parse<double>(value.expect_text()) : value.number();
}

Value to_float(const Value& self, const Arguments& arguments) {
  const auto [fallback] = arguments.bind("default");
  if (const auto number = read_number(self)) return {*number, self.origin()};
  return fallback.is<Omitted>() ? 0.0 : fallback;
}

Value to_integer(const Value& self, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind("default", "base");
  if (const auto integer = self.integer()) return {*integer, self.origin()};
  if (const auto* text = self.as<Text>()) {
    const std::int64_t radix = base.given() ? base.expect_index() : 10;
    if (radix < 2 || radix > 36) fail("int takes a base from 2 to 36, not {}", radix);
    if (const auto integer = parse<std::int64_t>(*text, static_cast<int>(radix))) {
      return {*integer, self.origin()};
    }
  }
  const auto number = read_number(self);
  if (!number || std::isnan(*number)) return fallback.is<Omitted>() ? 0 : fallback;
  if (std::abs(*number) > static_cast<double>(kMaxInteger)) fail("an integer is too large");
  return {static_cast<Integer>(*number), self.origin()};
}

Value absolute(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return apply(Operator::multiply, self, std::signbit(self.expect_number()) ? -1 : 1);
}

Value round_number(const Value& self, const Arguments& arguments) {
  constexpr std::int64_t kMaxDigits = 100;
  const auto [precision, method] = arguments.bind("precision", "method");
  const std::int64_t digits = precision.given() ? precision.expect_index() : 0;
  if (digits < 0 || digits > kMaxDigits) fail("rounding to {} digits is not supported", digits);
  const std::string_view how = method.given() ? method.expect_text().view() : "common";
  const double number = self.expect_number();
  const double scale = std::pow(10.0, static_cast<double>(digits));
  // Python rounds these two to an integer, which has no negative zero.
  if (how == "floor") return (std::floor(number * scale) + 0.0) / scale;
  if (how == "ceil") return (std::ceil(number * scale) + 0.0) / scale;
  if (how != "common") fail("round has no method '{}'", excerpt(how));
  if (const auto integer = self.integer()) return *integer;
  return parse<double>(Text(fmt::format("{:.{}f}", number, digits))).value_or(number);
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"abs", absolute},
    {"capitalize", on_text<capitalize>},
    {"d", or_default},
    {"default", or_default},
    {"e", on_text<escape_html>},
    {"escape", on_text<escape_html>},
    {"float", to_float},
    {"format", format},
    {"indent", indent},
    {"int", to_integer},
    {"lower", on_text<lower>},
    {"replace", replace_text},
    {"round", round_number},
    {"safe", on_text<mark_safe>},
    {"string", on_text<unchanged>},
    {"title", on_text<title_words>},
    {"tojson", tojson},
    {"trim", trim},
    {"upper", on_text<upper>},
});

}  // namespace

const Builtin* find_filter(std::string_view name) {
  const Builtin* filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_sequence_filter(name);
}

}  // namespace headrace::text::jinja
