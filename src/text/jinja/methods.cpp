// Methods of strings, lists, dicts and `loop`. An entry with no implementation is one that Python
// has: it counts as defined, and calling it is refused by name.
#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

Value list_of(const std::vector<Text>& parts, List::Kind kind = List::Kind::list) {
  return make_list({parts.begin(), parts.end()}, kind);
}

// The part of a string that a search with optional bounds looks at.
Text within(const Value& self, const Value& start, const Value& stop) {
  return (start.given() || stop.given() ? get_slice(self, start, stop, {}) : self).expect_text();
}

bool has_affix(const Text& text, const Value& affix, Side side) {
  const std::string_view bytes = affix.expect_text().view();
  spend_bytes(bytes.size());
  return side == Side::left ? text.view().starts_with(bytes) : text.view().ends_with(bytes);
}

template <Text (*transform)(const Text&)>
Value transformed(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return transform(self.expect_text());
}

template <Side side>
Value affixed(const Value& self, const Arguments& arguments) {
  const auto [affix, start, stop] = arguments.bind("affix", "start", "end");
  const Text text = within(self, start, stop);
  const List* choices = affix.list();
  if (choices == nullptr || choices->kind != List::Kind::tuple) return has_affix(text, affix, side);
  return std::ranges::any_of(choices->items,
                             [&](const Value& choice) { return has_affix(text, choice, side); });
}

template <Side side>
Value without_affix(const Value& self, const Arguments& arguments) {
  const auto [affix] = arguments.bind("affix");
  const Text& text = self.expect_text();
  const std::size_t size = has_affix(text, affix, side) ? affix.expect_text().size() : 0;
  return text.substr(side == Side::left ? size : 0, text.size() - size);
}

template <Side side>
Value stripped(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.bind("chars");
  return strip(self.expect_text(), side, optional_text(characters));
}

template <Side side>
Value parts(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind("sep", "maxsplit");
  return list_of(split(self.expect_text(), optional_text(separator), optional_limit(limit), side));
}

template <Side side>
Value partition(const Value& self, const Arguments& arguments) {
  const auto [separator] = arguments.bind("sep");
  const Text& text = self.expect_text();
  std::vector<Text> three = split(text, separator.expect_text(), 1, side);
  if (three.size() == 1) {
    three.insert(side == Side::left ? three.end() : three.begin(), 2, Text());
  } else {
    three.insert(three.begin() + 1, text.substr(three[0].size(), separator.expect_text().size()));
  }
  return list_of(three, List::Kind::tuple);
}

Value lines(const Value& self, const Arguments& arguments) {
  const auto [keep_ends] = arguments.bind("keepends");
  return list_of(split_lines(self.expect_text(), keep_ends.truthy()));
}

Value replaced(const Value& self, const Arguments& arguments) {
  const auto [old, replacement, count] = arguments.bind("old", "new", "count");
  return replace(self.expect_text(), old.expect_text(), replacement.expect_text(),
                 optional_limit(count));
}

template <Side side, bool must_find>
Value position(const Value& self, const Arguments& arguments) {
  const auto [needle, start, stop] = arguments.bind("sub", "start", "end");
  const Text text = within(self, start, stop);
  const std::size_t at = find(text.view(), needle.expect_text().view(), side);
  if (at == Text::kNowhere && must_find) fail("{} did not find the substring", arguments.callee);
  if (at == Text::kNowhere) return -1;
  const std::size_t skipped = start.given() ? length(within(self, {}, start)) : 0;
  return skipped + count_characters(text.view().substr(0, at));
}

Value occurrences(const Value& self, const Arguments& arguments) {
  const auto [needle, start, stop] = arguments.bind("sub", "start", "end");
  const Text text = within(self, start, stop);
  if (needle.expect_text().empty()) return length(text) + 1;
  return split(text, needle.expect_text(), kUnlimited, Side::left).size() - 1;
}

Value join(const Value& self, const Arguments& arguments) {
  const auto [iterable] = arguments.bind("iterable");
  const Items items(iterable);
  Text out;
  for (const Value& item : items) {
    if (&item != items.begin()) out.append(self.expect_text());
    out.append(item.expect_text());
  }
  return out;
}

Value format(const Value& self, const Arguments& arguments) {
  return format_braces(self.expect_text(), arguments);
}

template <bool (*... tests)(char32_t)>
Value made_of(const Value& self, const Arguments& arguments) {
  arguments.bind();
  for (std::string_view rest = self.expect_text().view(); !rest.empty();) {
    spend(1);
    const Character character = first_character(rest);
    if (!(tests(character.code) || ...)) return false;
    rest.remove_prefix(character.size);
  }
  return self.truthy();
}

template <bool (*test)(char32_t)>
Value has_case(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return all_cased(self.expect_text().view(), test);
}

constexpr auto kStringMethods = std::to_array<Builtin>({
    {"capitalize", transformed<capitalize>},
    {"count", occurrences},
    {"endswith", affixed<Side::right>},
    {"find", position<Side::left, false>},
    {"format", format},
    {"index", position<Side::left, true>},
    {"isalnum", made_of<is_letter, is_digit>},
    {"isalpha", made_of<is_letter>},
    {"isdigit", made_of<is_digit>},
    {"islower", has_case<is_lower>},
    {"isspace", made_of<is_space>},
    {"isupper", has_case<is_upper>},
    {"join", join},
    {"lower", transformed<lower>},
    {"lstrip", stripped<Side::left>},
    {"partition", partition<Side::left>},
    {"removeprefix", without_affix<Side::left>},
    {"removesuffix", without_affix<Side::right>},
    {"replace", replaced},
    {"rfind", position<Side::right, false>},
    {"rindex", position<Side::right, true>},
    {"rpartition", partition<Side::right>},
    {"rsplit", parts<Side::right>},
    {"rstrip", stripped<Side::right>},
    {"split", parts<Side::left>},
    {"splitlines", lines},
    {"startswith", affixed<Side::left>},
    {"strip", stripped<Side::both>},
    {"title", transformed<title>},
    {"upper", transformed<upper>},
    {"casefold"},
    {"center"},
    {"encode"},
    {"expandtabs"},
    {"isascii"},
    {"isnumeric"},
    {"ljust"},
    {"rjust"},
    {"swapcase"},
    {"translate"},
    {"zfill"},
});

Value copy(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return self;
}

Value count(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.bind("value");
  std::size_t matches = 0;
  for (const Value& item : self.list()->items) matches += equal(item, wanted) ? 1 : 0;
  return matches;
}

Value index(const Value& self, const Arguments& arguments) {
  const auto [wanted] = arguments.bind("value");
  const std::vector<Value>& items = self.list()->items;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], wanted)) return i;
  }
  fail("index did not find the value");
}

constexpr auto kListMethods =
    std::to_array<Builtin>({{"copy", copy}, {"count", count}, {"index", index}});

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind("key", "default");
  if (const Value* value = self.dict()->find(key)) return *value;
  return fallback.is<Omitted>() ? None{} : fallback;
}

Value pairs(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return make_list(pairs_of(*self.dict()), List::Kind::view);
}

template <Value Dict::Entry::* part>
Value column(const Value& self, const Arguments& arguments) {
  arguments.bind();
  std::vector<Value> values;
  for (const Dict::Entry& entry : self.dict()->entries()) values.push_back(entry.*part);
  return make_list(std::move(values), List::Kind::view);
}

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"copy", copy},
    {"get", get},
    {"items", pairs},
    {"keys", column<&Dict::Entry::key>},
    {"values", column<&Dict::Entry::value>},
});

Value cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) fail("cycle takes at least one value");
  return arguments.positional[self.loop()->index() % arguments.positional.size()];
}

constexpr auto kLoopMethods = std::to_array<Builtin>({{"cycle", cycle}, {"changed"}});

}  // namespace

const Builtin* find_method(const Value& self, std::string_view name) {
  if (self.dict() != nullptr) return find_builtin(kDictMethods, name);
  if (self.is<Text>()) return find_builtin(kStringMethods, name);
  if (self.loop() != nullptr) return find_builtin(kLoopMethods, name);
  if (self.list() != nullptr && self.list()->is_sequence()) return find_builtin(kListMethods, name);
  return nullptr;
}

bool is_mutating_method(const Value& self, std::string_view name) {
  static constexpr auto kOfDicts =
      std::to_array<std::string_view>({"clear", "pop", "popitem", "setdefault", "update"});
  static constexpr auto kOfLists = std::to_array<std::string_view>(
      {"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});
  if (self.dict() != nullptr) return std::ranges::binary_search(kOfDicts, name);
  return self.list() != nullptr && std::ranges::binary_search(kOfLists, name);
}

}  // namespace headrace::text::jinja
