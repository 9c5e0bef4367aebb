#include "text/jinja/printing.h"

#include <fmt/core.h>

#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

void append_repr(Text& out, const Value& value);

// fmt's shortest form turns to an exponent where Python's does, but has no ".0".
std::string float_repr(double value) {
  std::string digits = fmt::format("{}", value);
  if (digits == "-nan") return "nan";
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

std::string escape_sequence(char32_t code) {
  const auto number = static_cast<std::uint32_t>(code);
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (code <= 0xff) return fmt::format("\\x{:02x}", number);
  if (code <= 0xffff) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\U{:08x}", number);
}

void append_string(Text& out, const Text& text, Origin origin) {
  const auto holds = [&](std::string_view mark) {
    return find(text.view(), mark) != Text::kNowhere;
  };
  const std::string_view quote = holds("'") && !holds("\"") ? "\"" : "'";
  if (text.is_markup()) out.append("Markup(", origin);
  out.append(quote, origin);
  append_respelled(out, text, [&](char32_t code, std::size_t /*offset*/, std::string& spelling) {
    if (code == '\\' || code == static_cast<char32_t>(quote.front())) spelling += '\\';
    if (is_printable(code)) return false;
    spelling += escape_sequence(code);
    return true;
  });
  out.append(quote, origin);
  if (text.is_markup()) out.append(")", origin);
}

void append_list(Text& out, const List& list, Origin origin) {
  const bool tuple = list.kind == List::Kind::tuple;
  out.append(tuple ? "(" : "[", origin);
  for (const Value& item : list.items) {
    if (&item != list.items.data()) out.append(", ", origin);
    append_repr(out, item);
  }
  if (tuple && list.items.size() == 1) out.append(",", origin);
  out.append(tuple ? ")" : "]", origin);
}

void append_dict(Text& out, const Dict& dict, Origin origin) {
  out.append("{", origin);
  for (const Dict::Entry& entry : dict.entries()) {
    if (&entry != dict.entries().data()) out.append(", ", origin);
    append_repr(out, entry.key);
    out.append(": ", origin);
    append_repr(out, entry.value);
  }
  out.append("}", origin);
}

void append_repr(Text& out, const Value& value) {
  const Origin origin = value.origin();
  const List* list = value.list();
  if (const auto* text = value.as<Text>()) {
    append_string(out, *text, origin);
  } else if (const auto* integer = value.as<Integer>()) {
    out.append(fmt::format("{}", *integer), origin);
  } else if (const auto* number = value.as<double>()) {
    out.append(float_repr(*number), origin);
  } else if (value.is<bool>()) {
    out.append(value.truthy() ? "True" : "False", origin);
  } else if (value.is<None>()) {
    out.append("None", origin);
  } else if (value.is<Undefined>()) {
    out.append("Undefined");
  } else if (const Dict* dict = value.dict()) {
    append_dict(out, *dict, origin);
  } else if (list != nullptr && list->is_list_or_tuple()) {
    append_list(out, *list, origin);
  } else {
    value.refuse("print");
  }
}

}  // namespace

Text to_text(const Value& value) {
  if (const auto* text = value.as<Text>()) return *text;
  return value.is<Undefined>() ? Text() : to_repr(value);
}

Text to_repr(const Value& value) {
  Text out;
  append_repr(out, value);
  return out;
}

}  // namespace headrace::text::jinja
