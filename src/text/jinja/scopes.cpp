#include "text/jinja/scopes.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/limits.h"

namespace headrace::text::jinja {
namespace {

template <class Bindings>
auto* find_value(Bindings& bindings, std::size_t variable) {
  spend_bytes(bindings.size() * sizeof(variable));
  const auto found =
      std::ranges::find(bindings, variable, [](const auto& one) { return one.variable; });
  return found == bindings.end() ? nullptr : &found->value;
}

}  // namespace

Scopes::Inner::Inner(Scopes& scopes, ScopeId parent) : scopes_(&scopes) {
  std::vector<Scope>& stack = scopes.stack_;
  if (parent.level >= stack.size() || stack[parent.level].serial != parent.serial) {
    fail("calling a macro after the end of the block that defines it is not supported");
  }
  stack.push_back({.parent = parent.level, .serial = ++scopes.serial_, .bindings = {}});
}

Scopes::Inner::~Inner() { scopes_->stack_.pop_back(); }

Scopes::Scopes(std::vector<Value> globals) : globals_(std::move(globals)), stack_(1) {}

const Value& Scopes::get(std::size_t variable) const {
  for (std::size_t level = stack_.size() - 1; level > 0; level = stack_[level].parent) {
    if (const Value* value = find_value(stack_[level].bindings, variable)) return *value;
  }
  return globals_[variable];
}

void Scopes::set(std::size_t variable, const Value& value) {
  std::vector<Binding>& bindings = stack_.back().bindings;
  if (Value* slot = stack_.size() == 1 ? &globals_[variable] : find_value(bindings, variable)) {
    *slot = value;
  } else {
    bindings.push_back({.variable = variable, .value = value});
  }
}

}  // namespace headrace::text::jinja
