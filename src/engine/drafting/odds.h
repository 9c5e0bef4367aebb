#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

namespace headrace::engine {

// How often one drafter's draft is right when those before it were. A stream's own recent record
// counts most, then that of all streams, then a guess.
class Odds {
 public:
  explicit Odds(int sequences) : streams_(sequences) {}

  void start(std::size_t slot) { streams_[slot] = {}; }

  // Of a draft that has yet to be made.
  double at_depth(std::size_t slot, int depth) const {
    constexpr double kGuess = 0.7;
    return estimate(slot, depth_class(depth), kGuess);
  }

  // Of one that has been.
  double with_confidence(std::size_t slot, float confidence) const {
    return estimate(slot, confidence_class(confidence), confidence);
  }

  void record(std::size_t slot, int depth, float confidence, bool right) {
    for (const int kind : {depth_class(depth), confidence_class(confidence)}) {
      streams_[slot][kind].add(right, 20);
      all_[kind].add(right, 100);
    }
    lately_.add(right, 10);
    lifetime_.add(right, 1000);
  }

  // One stream of noise cannot make a drafter hopeless that has served others well, and one hit
  // gives it a few tries more.
  bool hopeless() const {
    return lifetime_.tries > 11 && lifetime_.hits < 0.1 * lifetime_.tries && lately_.hits < 0.6;
  }

 private:
  struct Tally {
    double hits = 0;
    double tries = 0;

    // It remembers about `memory` tries.
    void add(bool right, double memory) {
      hits += (right ? 1 : 0) - hits / memory;
      tries += 1 - tries / memory;
    }
    double rate(double guess, double weight) const {
      return (hits + weight * guess) / (tries + weight);
    }
  };

  static constexpr int kDepthClasses = 3;
  static constexpr std::array kConfidenceSteps{0.15F, 0.3F, 0.45F, 0.6F, 0.75F, 0.9F};
  using Tallies = std::array<Tally, kDepthClasses + kConfidenceSteps.size() + 1>;

  static int depth_class(int depth) { return std::min(depth, kDepthClasses - 1); }
  static int confidence_class(float confidence) {
    const auto step = std::ranges::upper_bound(kConfidenceSteps, confidence);
    return kDepthClasses + static_cast<int>(step - kConfidenceSteps.begin());
  }

  double estimate(std::size_t slot, int kind, double guess) const {
    return streams_[slot][kind].rate(all_[kind].rate(guess, 3), 6);
  }

  std::vector<Tallies> streams_;  // For each slot.
  Tallies all_;
  Tally lately_;
  Tally lifetime_;
};

}  // namespace headrace::engine
