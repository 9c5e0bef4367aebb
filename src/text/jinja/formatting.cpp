#include "text/jinja/formatting.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

constexpr std::size_t kMaxWidth = 1000;

struct Layout {
  char align = 0;
  bool plus = false;
  bool zeros = false;
  std::size_t width = 0;
  std::optional<std::size_t> precision;
  char conversion = 0;
};

// Reads a pattern from left to right.
class Cursor {
 public:
  explicit Cursor(const Text& pattern) : pattern_(pattern), rest_(pattern.view()) {}

  bool done() const { return rest_.empty(); }

  // Takes the next character if it is one of `choices`, else returns 0.
  char accept(std::string_view choices) {
    spend(1);
    if (done() || choices.find(rest_.front()) == std::string_view::npos) return 0;
    const char next = rest_.front();
    rest_.remove_prefix(1);
    return next;
  }

  Text take_until(std::string_view stops) {
    const std::size_t size = std::min(rest_.find_first_of(stops), rest_.size());
    spend_bytes(size * stops.size());
    Text taken = pattern_.substr(pattern_.size() - rest_.size(), size);
    rest_.remove_prefix(size);
    return taken;
  }

  Text last_taken() const { return pattern_.substr(pattern_.size() - rest_.size() - 1, 1); }

  std::optional<std::size_t> number() {
    std::optional<std::size_t> value;
    while (const char digit = accept("0123456789")) {
      value = (value.value_or(0) * 10) + (digit - '0');
      if (*value > kMaxWidth) fail("a number in a format is more than {}", kMaxWidth);
    }
    return value;
  }

  // What both kinds of pattern end a field with.
  void read_tail(Layout& layout) {
    while (const char flag = accept("+0")) (flag == '+' ? layout.plus : layout.zeros) = true;
    layout.width = number().value_or(0);
    if (accept(".") != 0) layout.precision = number().value_or(0);
    layout.conversion = accept("srdixefg");
  }

  [[noreturn]] void refuse() const {
    fail("the format '{}' is not supported", excerpt(pattern_.view()));
  }

 private:
  Text pattern_;
  std::string_view rest_;
};

Text convert(const Value& value, const Layout& layout) {
  const std::size_t precision = layout.precision.value_or(6);
  switch (layout.conversion) {
    case 'd':
    case 'i':
      return to_text(expect_filter("int")(value.is<Integer>() ? value : value.expect_number(), {}));
    case 'x':
      return Text(fmt::format("{:x}", value.expect_integer()));
    case 'e':
      return Text(fmt::format("{:.{}e}", value.expect_number(), precision));
    case 'f':
      return Text(fmt::format("{:.{}f}", value.expect_number(), precision));
    case 'g':
      return Text(fmt::format("{:.{}g}", value.expect_number(), precision));
    default:
      break;
  }
  Text text = layout.conversion == 'r' ? to_repr(value) : to_text(value);
  if (!layout.precision) return text;
  return text.substr(0, offset_of_character(text.view(), precision));
}

void append_field(Text& out, const Value& value, const Layout& layout) {
  Text body = convert(value, layout);
  const bool numeric = value.number() && layout.conversion != 's' && layout.conversion != 'r';
  Text sign;
  if (numeric && body.view().starts_with('-')) {
    sign = body.substr(0, 1);
    body = body.substr(1);
  } else if (numeric && layout.plus) {
    sign = Text("+");
  }
  const std::size_t used = layout.width == 0 ? 0 : sign.size() + count_characters(body.view());
  const std::size_t room = layout.width - std::min(used, layout.width);
  if (numeric && layout.zeros && layout.align != '<') {
    out.append(sign).append(std::string(room, '0')).append(body);
    return;
  }
  std::size_t before = layout.align == '>' || (layout.align == 0 && numeric) ? room : 0;
  if (layout.align == '^') before = room / 2;
  out.append(std::string(before, ' ')).append(sign).append(body);
  out.append(std::string(room - before, ' '));
}

const Value& nth(const std::vector<Value>& values, std::size_t index) {
  if (index >= values.size())
    fail("a format has more fields than the {} values given", values.size());
  return values[index];
}

const Value& named(const Value& values, const Text& name) {
  const Value* value = values.dict() == nullptr ? nullptr : values.dict()->find(name);
  if (value == nullptr) fail("a format's field '{}' has no value", excerpt(name.view()));
  return *value;
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  const bool tuple = values.list() != nullptr && values.list()->kind == List::Kind::tuple;
  const std::vector<Value> positional = tuple ? values.list()->items : std::vector{values};
  std::size_t used = 0;
  Text out;
  for (Cursor cursor(pattern); out.append(cursor.take_until("%")), cursor.accept("%") != 0;) {
    if (cursor.accept("%") != 0) {
      out.append(cursor.last_taken());
      continue;
    }
    const Value& value =
        cursor.accept("(") != 0 ? named(values, cursor.take_until(")")) : nth(positional, used++);
    cursor.accept(")");
    Layout layout;
    layout.align = cursor.accept("-") != 0 ? '<' : '>';
    cursor.read_tail(layout);
    if (layout.conversion == 0) cursor.refuse();
    append_field(out, value, layout);
  }
  if (used < positional.size() && values.dict() == nullptr) {
    fail("a format has {} fields for {} values", used, positional.size());
  }
  return out;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  const Value by_name = arguments.named_as_dict();
  std::size_t used = 0;
  Text out;
  for (Cursor cursor(pattern); !cursor.done();) {
    out.append(cursor.take_until("{}"));
    const char brace = cursor.accept("{}");
    if (brace == 0) break;
    if (cursor.accept({&brace, 1}) != 0) {
      out.append(cursor.last_taken());
      continue;
    }
    const std::optional<std::size_t> index = cursor.number();
    const Text name = cursor.take_until("!:}.[");
    if (brace == '}' || (index && !name.empty())) cursor.refuse();
    Value value =
        name.empty() ? nth(arguments.positional, index ? *index : used++) : named(by_name, name);
    if (cursor.accept("!") != 0)
      value = cursor.accept("sr") == 'r' ? to_repr(value) : to_text(value);
    Layout layout;
    if (cursor.accept(":") != 0) {
      layout.align = cursor.accept("<>^");
      cursor.read_tail(layout);
    }
    const bool rounds_freely = layout.precision && layout.conversion == 0 && value.number();
    if (cursor.accept("}") == 0 || rounds_freely) cursor.refuse();
    append_field(out, value, layout);
  }
  return out;
}

}  // namespace headrace::text::jinja
