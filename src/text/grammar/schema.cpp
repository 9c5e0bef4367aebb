#include "text/grammar/schema.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "text/json_text.h"

namespace headrace::text::grammar {
namespace {

const Json* find(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

// References inside such a schema are relative to it.
bool is_own_document(const Json& schema) {
  const Json* id = find(schema, "$id");
  return id != nullptr && id->is_string() && !id->get_ref<const std::string&>().starts_with('#');
}

void append_new(AllOf& to, const AllOf& from) {
  for (const Json* schema : from) {
    if (std::ranges::find(to, schema) == to.end()) to.push_back(schema);
  }
}

}  // namespace

Schema::Schema(const Json& root, std::string name, bool strict, Budget& budget)
    : root_(root), name_(std::move(name)), strict_(strict), budget_(budget) {
  index(root, 0);
}

Schema::~Schema() = default;

const Json& Schema::nothing() {
  static const Json schema = false;
  return schema;
}

void Schema::index(const Json& value, int depth) {
  if (!value.is_structured()) return;
  if (depth >= kMaxJsonDepth) fail("{} is nested more than {} levels deep", name_, kMaxJsonDepth);
  for (const auto& item : value.items()) {
    budget_.spend(16);
    places_.emplace(&item.value(), Place{&value, item.key()});
    index(item.value(), depth + 1);
  }
}

std::string Schema::path(const Json* value) const {
  constexpr std::size_t kMaxKeyShown = 100;
  const auto found = places_.find(value);
  if (found == places_.end()) return "#";
  const std::string& key = found->second.key;
  return path(found->second.parent) + '/' + (key.size() > kMaxKeyShown ? "..." : key);
}

void Schema::refuse(const Keyword& keyword, std::string_view reason) const {
  if (strict_) fail("{}: '{}' at {} {}", name_, keyword.name, path(keyword.schema), reason);
}

const Json* Schema::follow(const Json& schema, const Json& reference) {
  const Keyword keyword{&schema, "$ref"};
  std::string_view address;
  if (reference.is_string()) address = reference.get_ref<const std::string&>();
  if (!is_local_reference(address)) {
    refuse(keyword, "must be a JSON pointer into the same schema, such as #/$defs/Name");
    return nullptr;
  }
  const Json* target = &schema;
  for (; target != &root_ && !is_own_document(*target); target = places_.at(target).parent)
    budget_.spend(1 + target->size() / 8);
  std::size_t steps = 0;
  target = follow_reference(*target, address, steps);
  budget_.spend(steps);
  if (target == nullptr) refuse(keyword, "points at nothing");
  if (std::ranges::find(expanding_, target) == expanding_.end()) return target;
  refuse(keyword, "leads back to itself without entering an object or an array");
  return nullptr;
}

void Schema::multiply(Branches& branches, const Branches& by, const Json& where) {
  if (branches.size() * by.size() > kMaxAlternatives)
    fail("{} has more than {} alternatives at {}", name_, kMaxAlternatives, path(&where));
  Branches product;
  for (const Branch& left : branches) {
    for (const Branch& right : by) {
      Branch& merged = product.emplace_back(left);
      append_new(merged.schemas, right.schemas);
      append_new(merged.lists, right.lists);
      merged.rivals.insert(merged.rivals.end(), right.rivals.begin(), right.rivals.end());
      const std::size_t size = merged.schemas.size() + merged.lists.size();
      budget_.spend(24 + 2 * size + size * right.schemas.size() / 16 + 6 * merged.rivals.size());
    }
  }
  branches = std::move(product);
}

const Schema::Branches& Schema::branches(const Json& schema) {
  if (const auto found = branches_.find(&schema); found != branches_.end()) return found->second;
  if (std::ssize(expanding_) >= kMaxNesting)
    fail("{} has more than {} levels of $ref, allOf, anyOf and oneOf", name_, kMaxNesting);
  expanding_.push_back(&schema);
  Branches result = expand(schema);
  expanding_.pop_back();
  return branches_.try_emplace(&schema, std::move(result)).first->second;
}

Schema::Branches Schema::expand(const Json& schema) {
  if (!schema.is_object()) {
    if (!schema.is_boolean() && strict_)
      fail("{} must have an object or a boolean at {}, not {}", name_, path(&schema),
           schema.type_name());
    return Branches(schema.is_boolean() && !schema.get<bool>() ? 0 : 1);
  }
  const auto list = [&](const char* name) -> const Json* {
    const Json* value = find(schema, name);
    if (value == nullptr || value->is_null()) return nullptr;
    if (value->is_array()) return value;
    refuse({&schema, name}, "must be an array");
    return nullptr;
  };
  // In this order, so that inherited properties come first.
  Branches result(1);
  if (const Json* reference = find(schema, "$ref")) {
    if (const Json* target = follow(schema, *reference))
      multiply(result, branches(*target), schema);
  }
  if (const Json* parts = list("allOf")) {
    for (const Json& part : *parts) multiply(result, branches(part), schema);
  }
  Branch own{.schemas = {&schema}, .lists = {}, .rivals = {}};
  if (const Json* rival = find(schema, "not")) own.rivals.push_back({rival, {&schema, "not"}});
  multiply(result, {own}, schema);
  for (const char* name : {"anyOf", "oneOf"}) {
    if (const Json* parts = list(name))
      multiply(result, alternatives(*parts, {&schema, name}), schema);
  }
  if (const Json* values = list("enum")) multiply(result, constants(*values, true), schema);
  if (const Json* value = find(schema, "const")) multiply(result, constants(*value, false), schema);
  return result;
}

Schema::Branches Schema::alternatives(const Json& list, const Keyword& keyword) {
  Branches result;
  for (const Json& alternative : list) {
    Branch others;
    if (keyword.name == "oneOf") {
      budget_.spend(list.size());
      for (const Json& other : list) {
        if (&other != &alternative) others.rivals.push_back({&other, keyword});
      }
    }
    Branches some{std::move(others)};
    multiply(some, branches(alternative), list);
    std::ranges::move(some, std::back_inserter(result));
    if (result.size() > kMaxAlternatives) break;  // Too many, as the caller will find.
  }
  return result;
}

Schema::Branches Schema::constants(const Json& values, bool is_list) {
  Branches result;
  const auto add_container = [&](const Json& value) {
    const Branches& own = branches(schema_of_container(value));
    result.insert(result.end(), own.begin(), own.end());
  };
  if (is_list) {
    for (const Json& value : values) {
      if (value.is_structured()) add_container(value);
    }
  } else if (values.is_structured()) {
    add_container(values);
    return result;
  }
  result.push_back({.schemas = {}, .lists = {&values}, .rivals = {}});
  return result;
}

// As a schema, a constant array or object meets other keywords as any schema does, and may be
// spaced in any way.
const Json& Schema::schema_of_container(const Json& value) {
  budget_.spend(256 + 128 * value.size() + 4 * value.dump().size());
  if (value.size() > kMaxProperties)
    fail("{} has a constant of more than {} parts", name_, kMaxProperties);
  Json schema = {{"type", value.type_name()}};
  if (value.is_array()) {
    schema["minItems"] = value.size();
    schema["maxItems"] = value.size();
    for (const Json& item : value) schema["prefixItems"].push_back({{"const", item}});
  } else {
    schema["additionalProperties"] = false;
    for (const auto& item : value.items()) {
      schema["required"].push_back(item.key());
      schema["properties"][item.key()]["const"] = item.value();
    }
  }
  return *made_.emplace_back(std::make_unique<const Json>(std::move(schema)));
}

const std::vector<Shape>& Schema::shapes(const AllOf& schemas) {
  budget_.spend(2 + schemas.size());
  if (const auto found = shapes_.find(schemas); found != shapes_.end()) return found->second;
  Branches all(1);
  for (const Json* schema : schemas) multiply(all, branches(*schema), *schema);
  std::vector<Shape> result;
  for (const Branch& branch : all) {
    Shape shape = read_shape(branch, *this, budget_);
    if (shape.types != 0) result.push_back(std::move(shape));
  }
  return shapes_.emplace(schemas, std::move(result)).first->second;
}

}  // namespace headrace::text::grammar
