#pragma once

#include <array>

namespace headrace::engine {

// Learns how a round's time grows with its rows on this model and machine.
//
// Only neighbouring rounds of the same streams are compared, so a longer context or a busy machine
// moves the level and leaves the shape alone.
class StepCosts {
 public:
  StepCosts();

  // In steps of one row.
  double operator()(int rows) const;
  double seconds_per_step() const { return seconds_per_step_; }  // 0 until a round is recorded.

  // Rounds that all have drafts cannot show what drafts cost. It asks less often as it learns.
  bool wants_plain_round(int streams) const;
  void record(int streams, int rows, double seconds);

 private:
  // From 2^k rows to twice as many, time grows in a straight line, by a factor of 2^exponent.
  struct Octave {
    double exponent;
    double variance;
  };

  struct Round {
    int streams = 0;
    int rows = 0;
    double seconds = 0;
  };

  void compare(const Round& before, const Round& after);

  static constexpr int kOctaves = 10;
  std::array<Octave, kOctaves> octaves_{};
  double seconds_per_step_ = 0;
  Round last_;
  int drafted_rounds_ = 0;  // Since the last plain one.
};

}  // namespace headrace::engine
