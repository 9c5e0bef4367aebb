// Decides which of a schema's valid values the model may write. That can be fewer than all, but
// never one that is invalid.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "text/grammar/schema.h"

namespace headrace::text::grammar {

// A shape from which everything that a rival might accept has been taken out.
struct Plan : Shape {
  Language text = any_text();  // What its patterns and formats leave of the strings.
  bool open = false;           // It may have members that it does not name.
};

class Planner {
 public:
  Planner(Schema& schema, Budget& budget) : schema_(schema), budget_(budget) {}

  // Refuses, through the schema, each keyword that it cannot enforce.
  std::vector<Plan> plans(const AllOf& schemas);

  // For the names of an object's members.
  std::vector<Plan> name_plans(const Shape& object);

  // The language of a pattern. If it is refused, any text.
  const Language& matches(const Pattern& pattern);

 private:
  Plan plan(const Shape& shape);
  void plan_strings(Plan& plan);
  void plan_members(Plan& plan);

  // Each leaves the plan no value of its type that fits `rival`, or else returns false.
  bool exclude(Plan& plan, const Shape& rival, Types type);
  bool exclude_strings(Plan& plan, const Shape& rival);
  bool exclude_arrays(Plan& plan, const Shape& rival);
  bool exclude_objects(Plan& plan, const Shape& rival);

  // True only if no value fits both.
  bool disjoint(const AllOf& left, const AllOf& right, int depth);
  bool disjoint(const Shape& left, const Shape& right, Types type, int depth);
  bool required_member_tells(const Shape& requiring, const Shape& other, int depth);

  Schema& schema_;
  Budget& budget_;
  std::map<std::string, Language> patterns_;
};

}  // namespace headrace::text::grammar
