#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace headrace {

// Shows how many bytes of a long job are done: a bar on a terminal, else a log line now and then.
class ProgressBar {
 public:
  // `done` is work inherited from an earlier run, which does not count towards the speed.
  // A `unit` counts something other than bytes.
  ProgressBar(std::string label, std::uint64_t total, std::uint64_t done = 0,
              std::string unit = "");
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(std::uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  std::string amount(std::uint64_t count) const;

  std::string label_;
  std::string unit_;
  std::uint64_t total_;
  std::uint64_t inherited_;
  bool terminal_;
  bool drawn_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_report_ = start_;
};

}  // namespace headrace
