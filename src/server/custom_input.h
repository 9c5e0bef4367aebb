#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace headrace::server {

// The model sees a custom tool as a function with this one string parameter.
inline constexpr const char* kCustomParameter = "input";

// Takes a custom tool's raw input out of a call's JSON arguments. However those are cut, the
// returned pieces join to the same text.
class CustomInput {
 public:
  std::string feed(std::string_view piece);

  // If the model did not start with the right parameter, this is all of the input: that parameter,
  // or else the longest value that it wrote.
  std::string finish() const;

 private:
  std::string arguments_;
  std::size_t read_ = 0;  // Within the parameter's string, once that has begun.
};

}  // namespace headrace::server
