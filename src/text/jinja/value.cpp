#include "text/jinja/value.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

constexpr std::size_t kIndexedDictSize = 16;

int depth_around(const Value& member) {
  const int depth = member.depth() + 1;
  if (depth > kMaxValueDepth) fail("a value is nested more than {} levels deep", kMaxValueDepth);
  return depth;
}

std::vector<Value> characters_of(const Text& text) {
  check_item_count(count_characters(text.view()));
  std::vector<Value> characters;
  for (Text rest = text.with_markup(false); !rest.empty();) {
    const std::size_t size = offset_of_character(rest.view(), 1);
    characters.emplace_back(rest.substr(0, size));
    rest = rest.substr(size);
  }
  return characters;
}

Value as_list(const Value& iterable) {
  std::vector<Value> items;
  if (const List* list = iterable.list()) {
    if (list->kind != List::Kind::generator) return iterable;
    const auto first =
        static_cast<std::ptrdiff_t>(std::exchange(list->consumed, list->items.size()));
    items.assign(list->items.begin() + first, list->items.end());
  } else if (const Dict* dict = iterable.dict()) {
    for (const Dict::Entry& entry : dict->entries()) items.push_back(entry.key);
  } else if (const auto* text = iterable.as<Text>()) {
    items = characters_of(*text);
  } else if (!iterable.is<Undefined>()) {
    iterable.refuse("iterate over");
  }
  return make_list(std::move(items));
}

}  // namespace

Value::Value() = default;
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

std::optional<Integer> Value::integer() const {
  if (const auto* value = as<Integer>()) return *value;
  if (const auto* value = as<bool>()) return *value ? 1 : 0;
  return std::nullopt;
}

std::optional<double> Value::number() const {
  if (const auto* value = as<double>()) return *value;
  if (const auto value = integer()) return static_cast<double>(*value);
  return std::nullopt;
}

const Text& Value::expect_text() const {
  const auto* text = as<Text>();
  if (text == nullptr) refuse("take a string from");
  return *text;
}

Integer Value::expect_integer() const {
  const auto value = integer();
  if (!value) refuse("take an integer from");
  return *value;
}

std::int64_t Value::expect_index() const {
  constexpr Integer kFar = Integer{1} << 40;
  return static_cast<std::int64_t>(std::clamp(expect_integer(), -kFar, kFar));
}

double Value::expect_number() const {
  const auto value = number();
  if (!value) refuse("take a number from");
  return *value;
}

bool Value::truthy() const {
  if (const auto* text = as<Text>()) return !text->empty();
  if (const auto value = number()) return *value != 0;
  if (const List* all = list()) return all->kind == List::Kind::generator || !all->items.empty();
  if (const Dict* all = dict()) return !all->entries().empty();
  return given() && !is<Undefined>();
}

int Value::depth() const {
  if (list() != nullptr) return list()->depth;
  if (dict() != nullptr) return dict()->depth();
  if (loop() != nullptr) return loop()->depth();
  const auto* function = as<Function>();
  return function != nullptr && function->self ? function->self->depth() + 1 : 0;
}

std::string_view Value::type_name() const {
  static constexpr std::array kLists = {"a list", "a tuple", "a range", "a dict view",
                                        "a generator"};
  static constexpr std::array kTypes = {"a missing argument",
                                        "an undefined value",
                                        "None",
                                        "a bool",
                                        "an integer",
                                        "a float",
                                        "a string",
                                        "a list",
                                        "a dict",
                                        "a namespace",
                                        "a loop",
                                        "a macro",
                                        "a function"};
  static_assert(kTypes.size() == std::variant_size_v<Data>);
  if (list() != nullptr) return kLists.at(static_cast<std::size_t>(list()->kind));
  return kTypes.at(data_.index());
}

void Value::refuse(std::string_view action) const {
  if (const auto* undefined = as<Undefined>()) {
    fail("'{}' is undefined", excerpt(undefined->name.view()));
  }
  fail("cannot {} {}", action, type_name());
}

std::size_t Dict::position(const Value& key) const {
  if (const auto* text = key.as<Text>(); text != nullptr && entries_.size() >= kIndexedDictSize) {
    spend_bytes(text->size());
    const auto found = index_.find(text->view());
    return found == index_.end() ? entries_.size() : found->second;
  }
  return std::ranges::find_if(entries_, [&](const Entry& entry) { return equal(entry.key, key); }) -
         entries_.begin();
}

const Value* Dict::find(const Value& key) const {
  const std::size_t at = position(key);
  return at == entries_.size() ? nullptr : &entries_[at].value;
}

void Dict::set(const Value& key, Value value) {
  depth_ = std::max({depth_, depth_around(key), depth_around(value)});
  if (const std::size_t at = position(key); at < entries_.size()) {
    entries_[at].value = std::move(value);
    return;
  }
  if (key.dict() != nullptr || (key.list() != nullptr && key.list()->kind == List::Kind::list)) {
    key.refuse("make a key of");
  }
  check_item_count(entries_.size() + 1);
  spend_bytes(sizeof(Entry));
  entries_.push_back({.key = key, .value = std::move(value)});
  if (entries_.size() < kIndexedDictSize) return;
  const std::size_t indexed = entries_.size() == kIndexedDictSize ? 0 : entries_.size() - 1;
  for (std::size_t i = indexed; i < entries_.size(); ++i) {
    const auto* text = entries_[i].key.as<Text>();
    if (text == nullptr) continue;
    spend_bytes(text->size());
    index_.emplace(text->view(), i);
  }
}

// Charges for the whole walk, so that no filter has to.
Items::Items(const Value& iterable) : list_(as_list(iterable)) { spend(size()); }

Loop::Loop(Items items, Condition condition)
    : items_(std::move(items)), condition_(std::move(condition)) {}

const Value* Loop::at(std::size_t position) {
  while (passed_.size() <= position && tested_ < items_.size()) {
    const Value& item = items_[tested_++];
    if (!condition_ || condition_(item)) passed_.push_back(&item);
  }
  return position < passed_.size() ? passed_[position] : nullptr;
}

std::size_t Loop::length() {
  at(items_.size());
  return passed_.size();
}

void check_item_count(std::size_t count) {
  if (count > kMaxItems) fail("a list or dict has more than {} items", kMaxItems);
}

Value make_list(std::vector<Value> items, List::Kind kind, Origin origin) {
  check_item_count(items.size());
  spend_bytes(sizeof(List) + (items.size() * sizeof(Value)));
  int depth = 1;
  for (const Value& item : items) depth = std::max(depth, depth_around(item));
  return {
      std::make_shared<const List>(List{.items = std::move(items), .kind = kind, .depth = depth}),
      origin};
}

Value make_dict(Dict dict, Origin origin) {
  spend_bytes(sizeof(Dict));
  return {std::make_shared<const Dict>(std::move(dict)), origin};
}

std::vector<Value> pairs_of(const Dict& dict) {
  std::vector<Value> pairs;
  pairs.reserve(dict.entries().size());
  for (const auto& [key, value] : dict.entries()) {
    pairs.push_back(make_list({key, value}, List::Kind::tuple));
  }
  return pairs;
}

bool is_subscriptable(const Value& value) {
  return value.is<Text>() || (value.list() != nullptr && value.list()->is_sequence());
}

std::size_t length(const Value& value) {
  if (const auto* text = value.as<Text>()) return count_characters(text->view());
  if (const Dict* dict = value.dict()) return dict->entries().size();
  if (Loop* loop = value.loop()) return loop->length();
  if (value.is<Undefined>()) return 0;
  const List* list = value.list();
  if (list == nullptr || list->kind == List::Kind::generator) value.refuse("take the length of");
  return list->items.size();
}

}  // namespace headrace::text::jinja
