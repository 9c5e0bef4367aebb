// transformers' tojson, which is Python's json.dumps: keys stay in order, and HTML is not escaped.
#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

struct Style {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text comma;
  Text colon;
};

void append_escape(std::string& out, char32_t code) {
  constexpr std::u32string_view kShort = U"\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  const auto number = static_cast<std::uint32_t>(code);
  if (const std::size_t index = kShort.find(code); index < kShort.size()) {
    out += {'\\', kLetters[index]};
  } else if (number <= 0xffff) {
    out += fmt::format("\\u{:04x}", number);
  } else {
    append_escape(out, 0xd800 + ((number - 0x10000) >> 10));
    append_escape(out, 0xdc00 + (number & 0x3ffU));
  }
}

Text scalar_to_json(const Value& value) {
  const auto word = [&](std::string_view spelling) { return Text(spelling, value.origin()); };
  if (value.is<None>()) return word("null");
  if (value.is<bool>()) return word(value.truthy() ? "true" : "false");
  const auto number = value.number();
  if (!number) value.refuse("write JSON for");
  if (std::isnan(*number)) return word("NaN");
  if (std::isinf(*number)) return word(*number > 0 ? "Infinity" : "-Infinity");
  return to_repr(value);
}

class Writer {
 public:
  explicit Writer(Style style) : style_(std::move(style)) {}

  Text take() { return std::move(out_); }

  void write(const Value& value) {
    const List* list = value.list();
    if (const auto* text = value.as<Text>()) {
      write_string(*text, value.origin());
    } else if (const Dict* dict = value.dict()) {
      write_dict(*dict, value.origin());
    } else if (list != nullptr && list->is_list_or_tuple()) {
      write_members("[]", list->items.size(), value.origin(),
                    [&](std::size_t i) { write(list->items[i]); });
    } else {
      out_.append(scalar_to_json(value));
    }
  }

 private:
  void write_string(const Text& text, Origin origin) {
    out_.append("\"", origin);
    append_respelled(out_, text, [&](char32_t code, std::size_t /*offset*/, std::string& spelling) {
      const bool escaped =
          code < ' ' || code == '"' || code == '\\' || (style_.ensure_ascii && code > '~');
      if (escaped) append_escape(spelling, code);
      return escaped;
    });
    out_.append("\"", origin);
  }

  void write_dict(const Dict& dict, Origin origin) {
    std::vector<std::size_t> order;
    if (style_.sort_keys) {
      std::vector<Value> keys;
      keys.reserve(dict.entries().size());
      for (const Dict::Entry& entry : dict.entries()) keys.push_back(entry.key);
      order = sorted_order(keys, false);
    }
    write_members("{}", dict.entries().size(), origin, [&](std::size_t i) {
      const auto& [key, value] = dict.entries()[style_.sort_keys ? order[i] : i];
      write_string(key.is<Text>() ? key.expect_text() : scalar_to_json(key), key.origin());
      write_spacing(style_.colon, origin);
      write(value);
    });
  }

  template <class WriteMember>
  void write_members(std::string_view brackets, std::size_t count, Origin origin,
                     const WriteMember& write_member) {
    out_.append(brackets.substr(0, 1), origin);
    ++level_;
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0) write_spacing(style_.comma, origin);
      start_line(origin);
      write_member(i);
    }
    --level_;
    if (count > 0) start_line(origin);
    out_.append(brackets.substr(1), origin);
  }

  void start_line(Origin origin) {
    if (!style_.indent) return;
    out_.append("\n", origin);
    spend(level_);
    for (int i = 0; i < level_; ++i) write_spacing(*style_.indent, origin);
  }

  // Spacing belongs to its container, so that one message's JSON is one run.
  void write_spacing(const Text& spacing, Origin origin) {
    spacing.for_each_run([&](const Run& run) {
      out_.append(spacing.view().substr(run.begin, run.end - run.begin),
                  run.origin == kFromTemplate ? origin : run.origin);
    });
  }

  Style style_;
  Text out_;
  int level_ = 0;
};

}  // namespace

Value tojson(const Value& self, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.bind("ensure_ascii", "indent", "separators", "sort_keys");
  Style style{.ensure_ascii = ensure_ascii.truthy(),
              .sort_keys = sort_keys.truthy(),
              .indent = indent.given() ? std::optional(indentation(indent)) : std::nullopt,
              .comma = Text(indent.given() ? "," : ", "),
              .colon = Text(": ")};
  if (separators.given()) {
    const Items pair(separators);
    if (pair.size() != 2) fail("tojson takes 2 separators, not {}", pair.size());
    style.comma = pair[0].expect_text();
    style.colon = pair[1].expect_text();
  }
  Writer writer(std::move(style));
  writer.write(self);
  return writer.take();
}

}  // namespace headrace::text::jinja
