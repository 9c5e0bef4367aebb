#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace headrace {

// A fault in what the user supplied: a file, a flag or a request. Its message is shown as it is, so
// it names the thing, what was expected and what was found. Our own faults are assertions.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

inline int in_range(std::string_view what, int value, int least, int most) {
  if (value < least || value > most)
    fail("{} must be from {} to {}, not {}", what, least, most, value);
  return value;
}

}  // namespace headrace
