#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/json.h"
#include "text/grammar/shape.h"

namespace headrace::text::grammar {

// A JSON Schema document. It follows references and multiplies alternatives out, one level of the
// value at a time, which is what lets a schema be recursive.
class Schema {
 public:
  // Errors begin with `name`. `root` must outlive the schema.
  Schema(const Json& root, std::string name, bool strict, Budget& budget);
  ~Schema();

  AllOf root() const { return {&root_}; }

  // The schema `false`.
  static const Json& nothing();

  // A valid value has one of these shapes. The result lasts as long as the schema.
  const std::vector<Shape>& shapes(const AllOf& schemas);

  // Throws if the schema is strict. Otherwise the caller goes on without the keyword.
  void refuse(const Keyword& keyword, std::string_view reason) const;

 private:
  using Branches = std::vector<Branch>;

  struct Place {
    const Json* parent;
    std::string key;
  };

  void index(const Json& value, int depth);
  std::string path(const Json* value) const;
  const Json* follow(const Json& schema, const Json& reference);
  const Branches& branches(const Json& schema);
  Branches expand(const Json& schema);
  Branches alternatives(const Json& list, const Keyword& keyword);
  Branches constants(const Json& values, bool is_list);
  const Json& schema_of_container(const Json& value);
  void multiply(Branches& branches, const Branches& by, const Json& where);

  const Json& root_;
  std::string name_;
  bool strict_;
  Budget& budget_;
  std::unordered_map<const Json*, Place> places_;
  std::unordered_map<const Json*, Branches> branches_;
  std::map<AllOf, std::vector<Shape>> shapes_;
  std::vector<const Json*> expanding_;
  std::vector<std::unique_ptr<const Json>> made_;
};

}  // namespace headrace::text::grammar
