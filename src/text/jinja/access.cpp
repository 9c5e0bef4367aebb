#include "text/jinja/access.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/printing.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

using Found = std::optional<Value>;

Found found(const Value* value) { return value == nullptr ? Found() : Found(*value); }

Found loop_attribute(Loop& loop, std::string_view name) {
  const std::size_t index = loop.index();
  if (name == "index0") return Value(index);
  if (name == "index") return Value(index + 1);
  if (name == "first") return Value(index == 0);
  if (name == "last") return Value(loop.at(index + 1) == nullptr);
  if (name == "previtem") return found(index == 0 ? nullptr : loop.at(index - 1));
  if (name == "nextitem") return found(loop.at(index + 1));
  if (name == "length") return Value(loop.length());
  if (name == "revindex") return Value(Integer{loop.length()} - index);
  if (name == "revindex0") return Value(Integer{loop.length()} - index - 1);
  if (name == "depth") return Value(1);
  if (name == "depth0") return Value(0);
  return std::nullopt;
}

Found find_attribute(const Value& object, const Value& key) {
  const auto* name = key.as<Text>();
  if (name == nullptr) return std::nullopt;
  if (const auto* space = object.as<Namespace>()) return found(space->members->find(key));
  if (const Builtin* method = find_method(object, name->view())) {
    spend_bytes(sizeof(Value));
    return Value(Function{.builtin = method, .self = std::make_shared<const Value>(object)});
  }
  if (is_mutating_method(object, name->view())) return Value(Undefined{*name});
  return object.loop() == nullptr ? Found() : loop_attribute(*object.loop(), name->view());
}

Text characters_between(const Text& text, std::size_t first, std::size_t count) {
  const Text rest = text.substr(offset_of_character(text.view(), first));
  return rest.substr(0, offset_of_character(rest.view(), count));
}

Found find_item(const Value& object, const Value& key) {
  if (const Dict* dict = object.dict()) return found(dict->find(key));
  if (!key.integer() || !is_subscriptable(object)) return std::nullopt;
  const auto size = static_cast<std::int64_t>(length(object));
  std::int64_t index = key.expect_index();
  if (index < 0) index += size;
  if (index < 0 || index >= size) return std::nullopt;
  if (const List* list = object.list()) return list->items[index];
  return Value(characters_between(object.expect_text(), index, 1));
}

using Finder = Found (*)(const Value& object, const Value& key);

Value look_up(const Value& object, const Value& key, Finder first, Finder second) {
  if (object.is<Undefined>()) object.refuse("look into");
  if (Found value = first(object, key)) return std::move(*value);
  if (Found value = second(object, key)) return std::move(*value);
  if (key.is<Text>()) return Undefined{key.expect_text()};
  return Undefined{key.number() ? Text("item ").append(to_text(key)) : Text("item")};
}

}  // namespace

Value get_attribute(const Value& object, const Value& name) {
  return look_up(object, name, find_attribute, find_item);
}

Value get_item(const Value& object, const Value& key) {
  return look_up(object, key, find_item, find_attribute);
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!is_subscriptable(object)) object.refuse("slice");
  const auto size = static_cast<std::int64_t>(length(object));
  const std::int64_t stride = step.given() ? step.expect_index() : 1;
  if (stride == 0) fail("a slice's step cannot be zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto resolve = [&](const Value& bound, std::int64_t otherwise) {
    if (!bound.given()) return otherwise;
    const std::int64_t index = bound.expect_index();
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  const std::int64_t first = resolve(start, stride > 0 ? low : high);
  const std::int64_t end = resolve(stop, stride > 0 ? high : low);

  const auto* text = object.as<Text>();
  if (text != nullptr && stride == 1) {
    return characters_between(*text, first, std::max(end, first) - first);
  }
  const Items items(object);
  std::vector<Value> picked;
  for (std::int64_t i = first; stride > 0 ? i < end : i > end; i += stride) {
    picked.push_back(items[i]);
  }
  if (text == nullptr) return make_list(std::move(picked), object.list()->kind, object.origin());
  Text out;
  for (const Value& character : picked) out.append(character.expect_text());
  return out;
}

}  // namespace headrace::text::jinja
