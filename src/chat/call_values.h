// The arguments of a call as JSON, by what the tool's schema says of each.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace headrace::chat {

// The kinds of value that a parameter takes. The XML form spells them all as bare text.
class ValueType {
 public:
  enum Kind : std::uint8_t {
    null = 1,
    boolean = 2,
    integer = 4,
    fraction = 8,
    string = 16,
    array = 32,
    object = 64,
    any = 127,
    unknown = 255,  // As any, but nothing has named null, so its spelling stays text.
  };

  explicit ValueType(unsigned kinds = unknown) : kinds_(kinds) {}

  // Whether a value that starts so is a string, whatever follows.
  bool is_string(std::string_view start) const;

  std::string to_json(std::string_view value) const;

 private:
  unsigned conversions() const;

  unsigned kinds_;
};

// `schema` is that of all the tool's parameters, or null. Any JSON will do.
ValueType parameter_type(const Json* schema, const std::string& parameter);

struct JsonCall {
  std::string name;
  std::vector<std::pair<std::string, std::string>> arguments;  // Each value is JSON.
};

// Reads {"name", "arguments"} in any order, with the arguments as an object, in a string or absent.
std::optional<JsonCall> read_json_call(std::string_view text);

}  // namespace headrace::chat
