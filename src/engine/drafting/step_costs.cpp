#include "engine/drafting/step_costs.h"

#include <algorithm>
#include <cmath>

namespace headrace::engine {
namespace {

// All in doublings of time.
constexpr double kFirstVariance = 0.2 * 0.2;
constexpr double kNoiseVariance = 0.2 * 0.2;  // Of the ratio of two rounds.
constexpr double kDriftVariance = 0.01 * 0.01;
constexpr double kLargestSurprise = 0.5;  // More is a hiccup of the machine.

constexpr int kFirstPatience = 4;  // Rounds with drafts, before a plain one.

// Rows that look too dear are never tried again, so estimates slowly return to a hopeful guess.
constexpr double kReturnRate = 0.001;
double hopeful_exponent(int octave) { return std::min(0.25 + 0.15 * octave, 0.8); }

// How much of an octave lies below a count of rows.
double coverage(double log_rows, int octave) { return std::clamp(log_rows - octave, 0.0, 1.0); }

}  // namespace

StepCosts::StepCosts() {
  for (int k = 0; k < kOctaves; ++k) octaves_[k] = {hopeful_exponent(k), kFirstVariance};
}

double StepCosts::operator()(int rows) const {
  double log_time = 0;
  int k = 0;
  for (; k + 1 < kOctaves && rows >= 2 << k; ++k) log_time += octaves_[k].exponent;
  const double along = static_cast<double>(rows) / (1 << k) - 1;
  return std::exp2(log_time) * (1 + along * (std::exp2(octaves_[k].exponent) - 1));
}

bool StepCosts::wants_plain_round(int streams) const {
  const int k = std::min(static_cast<int>(std::log2(streams)), kOctaves - 1);
  return drafted_rounds_ * octaves_[k].variance >= kFirstPatience * kFirstVariance;
}

void StepCosts::record(int streams, int rows, double seconds) {
  drafted_rounds_ = rows > streams ? drafted_rounds_ + 1 : 0;
  if (seconds <= 0) return;
  const Round round{streams, rows, seconds};
  if (streams == last_.streams && rows != last_.rows) compare(last_, round);
  last_ = round;
  for (int k = 0; k < kOctaves; ++k) {
    octaves_[k].exponent += kReturnRate * (hopeful_exponent(k) - octaves_[k].exponent);
  }
  const double level = seconds / (*this)(rows);
  seconds_per_step_ = seconds_per_step_ > 0 ? (3 * seconds_per_step_ + level) / 4 : level;
}

// One step of a Kalman filter that takes the octaves to be independent.
void StepCosts::compare(const Round& before, const Round& after) {
  std::array<double, kOctaves> crossed{};
  double surprise =
      std::log2(after.seconds / before.seconds * (*this)(before.rows) / (*this)(after.rows));
  double variance = kNoiseVariance;
  const double from = std::log2(before.rows);
  const double to = std::log2(after.rows);
  for (int k = 0; k < kOctaves; ++k) {
    crossed[k] = coverage(to, k) - coverage(from, k);
    variance += crossed[k] * crossed[k] * octaves_[k].variance;
  }
  surprise = std::clamp(surprise, -kLargestSurprise, kLargestSurprise);
  for (int k = 0; k < kOctaves; ++k) {
    if (crossed[k] == 0) continue;
    Octave& octave = octaves_[k];
    const double gain = crossed[k] * octave.variance / variance;
    octave.exponent = std::clamp(octave.exponent + gain * surprise, 0.0, 1.0);
    octave.variance = octave.variance * (1 - gain * crossed[k]) + kDriftVariance;
  }
}

}  // namespace headrace::engine
