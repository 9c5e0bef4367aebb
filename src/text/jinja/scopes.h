#pragma once

#include <cstddef>
#include <vector>

#include "text/jinja/value.h"

namespace headrace::text::jinja {

// The variables of one render, by their numbers. A scope sees those of its parent, which for a
// macro is where it was defined and not where it is called.
class Scopes {
 public:
  // Is the current scope for as long as it lives.
  class Inner {
   public:
    // Throws an Error if the parent has ended.
    Inner(Scopes& scopes, ScopeId parent);
    Inner(const Inner&) = delete;
    Inner& operator=(const Inner&) = delete;
    ~Inner();

   private:
    Scopes* scopes_;
  };

  explicit Scopes(std::vector<Value> globals);

  ScopeId current() const { return {.level = stack_.size() - 1, .serial = stack_.back().serial}; }

  // Omitted if no scope has the variable.
  const Value& get(std::size_t variable) const;
  void set(std::size_t variable, const Value& value);

 private:
  struct Binding {
    std::size_t variable;
    Value value;
  };

  struct Scope {
    std::size_t parent = 0;
    std::size_t serial = 0;
    std::vector<Binding> bindings;
  };

  std::vector<Value> globals_;  // The bindings of the outermost scope.
  std::vector<Scope> stack_;
  std::size_t serial_ = 0;
};

}  // namespace headrace::text::jinja
