// A template comes from a downloaded file, so everything that it can consume is bounded.
#pragma once

#include <cstddef>

namespace headrace::text::jinja {

inline constexpr std::size_t kMaxSourceBytes = std::size_t{256} << 10;
inline constexpr std::size_t kMaxStringBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxItems = 1'000'000;  // Of a list or a dict.
inline constexpr std::size_t kMaxRange = 100'000;    // As in Jinja's sandbox.

// These three bound the use of the stack.
inline constexpr int kMaxSyntaxDepth = 100;
inline constexpr int kMaxValueDepth = 200;
inline constexpr int kMaxEvaluationDepth = 1000;

// A step is one expression, statement or element, or kBytesPerStep bytes read or allocated, so the
// one budget bounds both time and memory.
inline constexpr std::size_t kMaxSteps = 20'000'000;
inline constexpr std::size_t kBytesPerStep = 16;

// The budget is the calling thread's. Strings and lists charge it themselves, so that no filter can
// forget to.
void refill_budget();
void spend(std::size_t steps);
inline void spend_bytes(std::size_t bytes) { spend(1 + (bytes / kBytesPerStep)); }

// Counts one level of recursion for as long as it lives.
class Descent {
 public:
  explicit Descent(int& depth) : depth_(&depth) { ++*depth_; }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --*depth_; }

 private:
  int* depth_;
};

}  // namespace headrace::text::jinja
