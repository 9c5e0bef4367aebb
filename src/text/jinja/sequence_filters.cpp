// Filters on lists and dicts.
#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

Value generator(std::vector<Value> items) {
  return make_list(std::move(items), List::Kind::generator);
}

bool is_generator(const Value& value) {
  return value.list() != nullptr && value.list()->kind == List::Kind::generator;
}

// Follows a path such as "function.name" or "parts.0". With no path, gives the item itself.
Value follow(Value item, const Value& path, const Value& fallback = {}) {
  const auto step = [&](const Value& key) {
    item = get_item(item, key);
    if (item.is<Undefined>() && fallback.given()) item = fallback;
  };
  if (const auto* text = path.as<Text>()) {
    for (const Text& part : split(*text, Text("."), kUnlimited, Side::left)) {
      const char* end = part.view().data() + part.size();
      std::size_t index = 0;
      const auto [stop, error] = std::from_chars(end - part.size(), end, index);
      step(stop == end && error == std::errc() ? Value(index) : Value(part));
    }
  } else if (path.given()) {
    step(path);
  }
  return item;
}

std::vector<Value> keys_of(const Items& items, const Value& path, const Value& case_sensitive) {
  std::vector<Value> keys;
  for (const Value& item : items) {
    const Value key = follow(item, path);
    keys.push_back(key.is<Text>() && !case_sensitive.truthy() ? lower(key.expect_text()) : key);
  }
  return keys;
}

Value sorted(const Items& items, const std::vector<Value>& keys, const Value& reverse) {
  std::vector<Value> result;
  for (const std::size_t i : sorted_order(keys, reverse.truthy())) result.push_back(items[i]);
  return make_list(std::move(result));
}

// The arguments after the first `used`, for another filter or test.
Arguments remaining(const Arguments& arguments, std::ptrdiff_t used) {
  Arguments rest = arguments;
  rest.positional.erase(rest.positional.begin(), rest.positional.begin() + used);
  return rest;
}

// Filters that make a generator take any false value for an empty list.
Items items_or_none(const Value& value) { return Items(value.truthy() ? value : make_list({})); }

Value count(const Value& self, const Arguments& arguments) {
  arguments.bind();
  return length(self);
}

Value to_list(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const Items items(self);
  return make_list({items.begin(), items.end()}, List::Kind::list, self.origin());
}

Value pairs(const Value& self, const Arguments& arguments) {
  arguments.bind();
  if (self.is<Undefined>()) return generator({});
  if (self.dict() == nullptr) self.refuse("take the items of");
  return generator(pairs_of(*self.dict()));
}

Value first(const Value& self, const Arguments& arguments) {
  arguments.bind();
  if (is_generator(self) && self.list()->consumed < self.list()->items.size()) {
    return self.list()->items[self.list()->consumed++];
  }
  return get_item(is_subscriptable(self) ? self : to_list(self, {}), 0);
}

Value last(const Value& self, const Arguments& arguments) {
  arguments.bind();
  if (is_generator(self)) self.refuse("take the last item of");
  return get_item(is_subscriptable(self) ? self : to_list(self, {}), -1);
}

Value reverse(const Value& self, const Arguments& arguments) {
  arguments.bind();
  const Value reversed = get_slice(is_subscriptable(self) ? self : to_list(self, {}), {}, {}, -1);
  return self.is<Text>() || is_generator(self) ? reversed : generator(reversed.list()->items);
}

Value join(const Value& self, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  const Text between = separator.is<Omitted>() ? Text() : to_text(separator);
  const Items items(self);
  Text out;
  for (const Value& item : items) {
    if (&item != items.begin()) out.append(between);
    out.append(to_text(follow(item, path)));
  }
  return out;
}

Value map(const Value& self, const Arguments& arguments) {
  std::vector<Value> results;
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind("attribute", "default");
    if (!path.given()) fail("map takes a filter or an attribute");
    for (const Value& item : items_or_none(self)) results.push_back(follow(item, path, fallback));
    return generator(std::move(results));
  }
  const Builtin& filter = expect_filter(arguments.positional.front().expect_text().view());
  // Each argument can name map again, which is one more level of recursion.
  if (arguments.positional.size() > kMaxSyntaxDepth) fail("map is given too many arguments");
  const Arguments rest = remaining(arguments, 1);
  for (const Value& item : items_or_none(self)) results.push_back(filter(item, rest));
  return generator(std::move(results));
}

template <bool wanted, bool by_attribute>
Value select(const Value& self, const Arguments& arguments) {
  const std::vector<Value>& given = arguments.positional;
  if (by_attribute && given.empty()) fail("{} takes an attribute", arguments.callee);
  const std::size_t name = by_attribute ? 1 : 0;
  const Builtin* test =
      given.size() > name ? &expect_test(given[name].expect_text().view()) : nullptr;
  const Arguments rest = test != nullptr ? remaining(arguments, name + 1) : Arguments();
  std::vector<Value> kept;
  for (const Value& item : items_or_none(self)) {
    const Value subject = by_attribute ? follow(item, given.front()) : item;
    if ((test != nullptr ? (*test)(subject, rest) : subject).truthy() == wanted)
      kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value sort(const Value& self, const Arguments& arguments) {
  const auto [descending, case_sensitive, path] =
      arguments.bind("reverse", "case_sensitive", "attribute");
  if (path.is<Text>() && find(path.expect_text().view(), ",") != Text::kNowhere) {
    fail("sorting by several attributes is not supported");
  }
  const Items items(self);
  std::vector<Value> keys = keys_of(items, path, case_sensitive);
  // Jinja compares lists of keys, so equal keys need no order of their own.
  for (Value& key : keys) key = make_list({key});
  return sorted(items, keys, descending);
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, descending] = arguments.bind("case_sensitive", "by", "reverse");
  if (self.dict() == nullptr) self.refuse("take the items of");
  const std::string_view part = by.given() ? by.expect_text().view() : "key";
  if (part != "key" && part != "value") fail("dictsort sorts by 'key' or by 'value'");
  const Items items(make_list(pairs_of(*self.dict())));
  return sorted(items, keys_of(items, part == "key" ? 0 : 1, case_sensitive), descending);
}

Value unique(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const Items items(self);
  const std::vector<Value> keys = keys_of(items, path, case_sensitive);
  Dict seen;
  std::vector<Value> kept;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    seen.set(keys[i], None{});
    if (seen.entries().size() > kept.size()) kept.push_back(items[i]);
  }
  return generator(std::move(kept));
}

template <bool largest>
Value extreme(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind("case_sensitive", "attribute");
  const Items items(self);
  if (items.size() == 0) return Undefined{Text(arguments.callee)};
  const std::vector<Value> keys = keys_of(items, path, case_sensitive);
  const auto best =
      largest ? std::ranges::max_element(keys, less) : std::ranges::min_element(keys, less);
  return items[best - keys.begin()];
}

Value sum(const Value& self, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value total = start.given() ? start : 0;
  for (const Value& item : Items(self)) total = apply(Operator::add, total, follow(item, path));
  return total;
}

constexpr auto kFilters = std::to_array<Builtin>({
    {"count", count},
    {"dictsort", dictsort},
    {"first", first},
    {"items", pairs},
    {"join", join},
    {"last", last},
    {"length", count},
    {"list", to_list},
    {"map", map},
    {"max", extreme<true>},
    {"min", extreme<false>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
});

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) { return find_builtin(kFilters, name); }

}  // namespace headrace::text::jinja
