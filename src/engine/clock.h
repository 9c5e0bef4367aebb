#pragma once

#include <chrono>
#include <functional>

namespace headrace::engine {

// Seconds since any fixed moment. Time decides which work is done when, and never its result.
using Clock = std::function<double()>;

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace headrace::engine
