#include "text/jinja/template.h"

#include <nlohmann/json.hpp>

#include "base/memory.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/limits.h"
#include "text/jinja/parser.h"

namespace headrace::text::jinja {
namespace {

template <class OriginOfItem>
Value from_array(const Json& array, Origin origin, int depth, const OriginOfItem& origin_of_item);

Value from_json(const Json& json, Origin origin, int depth) {
  if (depth > kMaxValueDepth) fail("it is nested more than {} levels deep", kMaxValueDepth);
  if (json.is_string()) return {Text(json.get_ref<const std::string&>(), origin), origin};
  if (json.is_boolean()) return {json.get<bool>(), origin};
  if (json.is_number_unsigned()) return {json.get<std::uint64_t>(), origin};
  if (json.is_number_integer()) return {json.get<std::int64_t>(), origin};
  if (json.is_number_float()) return {json.get<double>(), origin};
  if (json.is_array()) return from_array(json, origin, depth, [&](std::size_t) { return origin; });
  if (!json.is_object()) return {None{}, origin};
  Dict dict;
  for (const auto& [key, member] : json.get_ref<const Json::object_t&>()) {
    dict.set({Text(key, origin), origin}, from_json(member, origin, depth + 1));
  }
  return make_dict(std::move(dict), origin);
}

template <class OriginOfItem>
Value from_array(const Json& array, Origin origin, int depth, const OriginOfItem& origin_of_item) {
  check_item_count(array.size());
  std::vector<Value> items;
  items.reserve(array.size());
  for (const Json& item : array) {
    items.push_back(from_json(item, origin_of_item(items.size()), depth + 1));
  }
  return make_list(std::move(items), List::Kind::list, origin);
}

Value from_variable(const std::string& name, const Json& json, const OriginOf& origin_of) {
  try {
    if (!json.is_array()) return from_json(json, origin_of(name, std::nullopt), 0);
    return from_array(json, kFromTemplate, 0, [&](std::size_t i) { return origin_of(name, i); });
  } catch (const Error& error) {
    fail("'{}' is too large for a chat template: {}", name, error.what());
  }
}

}  // namespace

Template::Template(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    fail("the chat template has {}, more than the limit of {}", format_bytes(source.size()),
         format_bytes(kMaxSourceBytes));
  }
  refill_budget();
  program_ = std::make_shared<const Program>(parse(source));
}

RenderedText Template::render(const Json& variables, const OriginOf& origin_of) const {
  if (!variables.is_object()) {
    fail("a chat template's variables must be an object, not {}", variables.type_name());
  }
  refill_budget();
  std::vector<Value> globals(program_->variables.size());
  for (const auto& [name, json] : variables.get_ref<const Json::object_t&>()) {
    const auto used = program_->variables.find(name);
    if (used == program_->variables.end()) continue;
    globals[used->second] = from_variable(name, json, origin_of);
  }
  const Text text = interpret(*program_, std::move(globals));
  RenderedText rendered{.text = std::string(text.view()), .runs = {}};
  text.for_each_run([&](const Run& run) { rendered.runs.push_back(run); });
  return rendered;
}

}  // namespace headrace::text::jinja
