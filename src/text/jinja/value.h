// Python's values, as far as a template can see them. All but namespaces are immutable and shared.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

namespace headrace::text::jinja {

class Value;
class Dict;
class Loop;
struct List;
struct Builtin;
struct Statement;

// Holds every integer of JSON, signed or not.
using Integer = __int128_t;

// Short of the type's range, so that no sum, negation or quotient can overflow.
inline constexpr Integer kMaxInteger = Integer{1} << 125;

// The value of an argument that a call leaves out.
struct Omitted {};
struct None {};

struct Undefined {
  Text name;
};

// The render owns the members, so that a namespace may hold itself.
struct Namespace {
  Dict* members;
};

// A place on the stack of scopes, and which of the scopes that have stood there.
struct ScopeId {
  std::size_t level;
  std::size_t serial;
};

struct Macro {
  const Statement* definition;
  ScopeId scope;
};

// A global function, or a method with its object.
struct Function {
  const Builtin* builtin;
  std::shared_ptr<const Value> self;
};

class Value {
 public:
  using Data = std::variant<Omitted, Undefined, None, bool, Integer, double, Text,
                            std::shared_ptr<const List>, std::shared_ptr<const Dict>, Namespace,
                            std::shared_ptr<Loop>, Macro, Function>;

  template <class T>
    requires(!std::same_as<T, Value> && std::constructible_from<Data, T>)
  Value(T data, Origin origin = kFromTemplate) : data_(std::move(data)), origin_(origin) {}

  // Out of line, because the variant's are slow to compile.
  Value();
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  template <class T>
  const T* as() const {
    return std::get_if<T>(&data_);
  }
  template <class T>
  bool is() const {
    return as<T>() != nullptr;
  }
  const List* list() const { return pointee<const List>(); }
  const Dict* dict() const { return pointee<const Dict>(); }
  Loop* loop() const { return pointee<Loop>(); }

  // Whether an optional argument has a value other than None.
  bool given() const { return !is<Omitted>() && !is<None>(); }

  // As in Python, a bool counts as an integer, and an integer as a number.
  std::optional<Integer> integer() const;
  std::optional<double> number() const;

  // These throw an Error for any other type. An index is clamped far beyond any length.
  const Text& expect_text() const;
  Integer expect_integer() const;
  std::int64_t expect_index() const;
  double expect_number() const;

  // The origin of what printing adds: digits, quotes, brackets. A string's bytes have their own.
  Origin origin() const { return origin_; }

  bool truthy() const;
  int depth() const;
  std::string_view type_name() const;

  // Throws an Error: "cannot ACTION TYPE", or that the value is undefined.
  [[noreturn]] void refuse(std::string_view action) const;

 private:
  template <class T>
  T* pointee() const {
    const auto* pointer = as<std::shared_ptr<T>>();
    return pointer == nullptr ? nullptr : pointer->get();
  }

  Data data_;
  Origin origin_ = kFromTemplate;
};

struct List {
  // A view is a dict's keys(), values() or items(). A generator comes from a filter such as
  // `select`; it is always true, has no length, and can be read once.
  enum class Kind : std::uint8_t { list, tuple, range, view, generator };

  bool is_sequence() const { return kind != Kind::view && kind != Kind::generator; }
  bool is_list_or_tuple() const { return kind == Kind::list || kind == Kind::tuple; }

  std::vector<Value> items;
  Kind kind = Kind::list;
  int depth = 1;
  mutable std::size_t consumed = 0;
};

// Keeps its keys in the order in which they were first set.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };

  const std::vector<Entry>& entries() const { return entries_; }
  int depth() const { return depth_; }

  const Value* find(const Value& key) const;
  void set(const Value& key, Value value);

 private:
  std::size_t position(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_map<std::string_view, std::size_t> index_;  // Of the string keys of a large dict.
  int depth_ = 1;
};

// What a loop over a value visits.
class Items {
 public:
  explicit Items(const Value& iterable);

  const Value* begin() const { return list_.list()->items.data(); }
  const Value* end() const { return begin() + size(); }
  std::size_t size() const { return list_.list()->items.size(); }
  const Value& operator[](std::size_t index) const { return list_.list()->items[index]; }
  int depth() const { return list_.depth(); }

 private:
  Value list_;
};

// The variable `loop`. A loop's condition is tested as late as Jinja tests it, because it may read
// a namespace that the body changes.
class Loop {
 public:
  using Condition = std::function<bool(const Value& item)>;

  Loop(Items items, Condition condition);

  // The item at a position among those that pass the condition, or null past the end.
  const Value* at(std::size_t position);
  std::size_t length();
  std::size_t index() const { return index_; }
  void advance() { ++index_; }
  int depth() const { return items_.depth() + 1; }

  // The condition refers to the running loop, which this value may outlive.
  void finish() { condition_ = nullptr; }

 private:
  Items items_;
  Condition condition_;
  std::vector<const Value*> passed_;
  std::size_t tested_ = 0;
  std::size_t index_ = 0;
};

void check_item_count(std::size_t count);

Value make_list(std::vector<Value> items, List::Kind kind = List::Kind::list,
                Origin origin = kFromTemplate);
Value make_dict(Dict dict, Origin origin = kFromTemplate);

// A dict's entries as (key, value) tuples.
std::vector<Value> pairs_of(const Dict& dict);

// A string, or a list that takes subscripts.
bool is_subscriptable(const Value& value);

std::size_t length(const Value& value);

}  // namespace headrace::text::jinja
