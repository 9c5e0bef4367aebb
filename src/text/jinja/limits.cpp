#include "text/jinja/limits.h"

#include "base/error.h"

namespace headrace::text::jinja {
namespace {

std::size_t& steps_left() {
  thread_local std::size_t steps = 0;
  return steps;
}

}  // namespace

void refill_budget() { steps_left() = kMaxSteps; }

void spend(std::size_t steps) {
  if (steps > steps_left()) fail("rendering takes more than {} steps", kMaxSteps);
  steps_left() -= steps;
}

}  // namespace headrace::text::jinja
