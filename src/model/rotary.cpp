#include "model/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/portable_math.h"

namespace headrace::model {
namespace {

using checkpoint::Rope;

constexpr double kTurn = 2 * std::numbers::pi;

// 0 for pairs that turn often within the original context, rising to 1 for those that don't.
double yarn_ramp(const Rope& rope, int pair) {
  const auto pair_that_turns = [&](double times) {
    return rope.dimensions * portable::log(rope.original_context / (times * kTurn)) /
           (2 * portable::log(rope.theta));
  };
  double low = pair_that_turns(rope.beta_fast);
  double high = pair_that_turns(rope.beta_slow);
  if (rope.truncate) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, rope.dimensions - 1.0);
  if (high == low) high += 0.001;
  return std::clamp((pair - low) / (high - low), 0.0, 1.0);
}

// How far a pair's frequency moves towards being divided by the factor.
double slowing(const Rope& rope, int pair, double frequency) {
  switch (rope.scaling) {
    case Rope::Scaling::none:
      return 0;
    case Rope::Scaling::linear:
      return 1;
    case Rope::Scaling::yarn:
      return yarn_ramp(rope, pair);
    case Rope::Scaling::llama3: {
      const double turns = rope.original_context * frequency / kTurn;
      if (turns <= rope.low_frequency_factor) return 1;
      if (turns >= rope.high_frequency_factor) return 0;
      return (rope.high_frequency_factor - turns) /
             (rope.high_frequency_factor - rope.low_frequency_factor);
    }
  }
  return 0;
}

double gain(const Rope& rope) {
  if (rope.scaling != Rope::Scaling::yarn) return 1;
  if (rope.attention_factor > 0) return rope.attention_factor;
  return 1 + 0.1 * portable::log(std::max(rope.factor, 1.0));
}

}  // namespace

backend::Rotary make_rotary(const Rope& rope) {
  backend::Rotary rotary;
  rotary.gain = static_cast<float>(gain(rope));
  rotary.adjacent_pairs = rope.adjacent_pairs;
  for (int pair = 0; pair < rope.dimensions / 2; ++pair) {
    double frequency = portable::pow(rope.theta, -2.0 * pair / rope.dimensions);
    frequency *= 1 - slowing(rope, pair, frequency) * (1 - 1 / rope.factor);
    if (!rope.divisors.empty()) frequency /= rope.divisors[pair];
    rotary.frequencies.push_back(static_cast<float>(frequency));

    const int axis = pair % 3;
    rotary.axes.push_back(static_cast<std::uint8_t>(pair < 3 * rope.sections[axis] ? axis : 0));
  }
  return rotary;
}

}  // namespace headrace::model
