#pragma once

#include <random>
#include <span>
#include <vector>

#include "engine/loaded_model.h"
#include "engine/stream.h"

namespace headrace::engine {

// Times the model's steps as llama-bench does: logits are computed and no token is chosen. Every
// row is a random token, so that a mixture's experts are used as widely as in real text.
class Benchmark {
 public:
  explicit Benchmark(const LoadedModel& model);

  // Reads `depth` tokens for each stream, untimed. Each later run starts from there. With `copied`
  // only the first page is read, and the others are copies of it, which cost as much to attend to.
  void fill(int depth, bool copied);

  // Both return seconds.
  double read_prompt(int tokens);
  double generate(int tokens, int streams);

 private:
  double timed(int tokens, int streams, backend::Role role);
  void run(int first, int tokens, std::span<const backend::Sequence> sequences, backend::Role role);

  const LoadedModel& model_;
  backend::Backend& backend_;
  std::mt19937 random_;
  std::vector<int> pages_;
  std::vector<backend::Sequence> sequences_;
  StepLists lists_;
  int depth_ = 0;
  std::vector<std::vector<std::byte>> states_at_depth_;
};

}  // namespace headrace::engine
