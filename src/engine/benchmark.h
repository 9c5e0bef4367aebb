#pragma once

#include <random>
#include <vector>

#include "engine/loaded_model.h"

namespace headrace::engine {

// Times the model's steps as llama-bench does: logits are computed and no token is chosen. Every
// row is a random token, so that a mixture's experts are used as widely as in real text.
class Benchmark {
 public:
  explicit Benchmark(LoadedModel& model);

  // Reads `depth` tokens, untimed. Each later run starts from there.
  void fill(int depth);

  // Both return seconds.
  double read_prompt(int tokens);
  double generate(int tokens);

 private:
  double timed(int tokens, backend::Role role);
  void run(int first, int tokens, backend::Role role);

  LoadedModel& model_;
  std::mt19937 random_;
  std::vector<int> pages_;
  std::vector<backend::Row> rows_;
  int depth_ = 0;
  std::vector<std::byte> state_at_depth_;
};

}  // namespace headrace::engine
