#pragma once

#include <optional>
#include <vector>

#include "engine/loaded_model.h"

namespace headrace::engine {

// Times whole rounds through the scheduler, with drafts that are right as often as it is told,
// since no drafter can guess a model of random weights. It learns the replies from a plain run. The
// model's own drafter still does its work, and its guesses are then replaced.
class DraftBenchmark {
 public:
  struct Run {
    int rounds = 0;
    int tokens = 0;  // Of all streams.
    DraftCount drafts;
    double seconds = 0;
    double drafting_seconds = 0;  // A part of the former.
  };

  // Room that each stream needs in the window, besides its depth and its tokens.
  static int extra_tokens(const DraftOptions& drafts) { return 2 * drafts.most + 3; }

  // Each run reads `depth` tokens for each stream, untimed, and then samples `tokens`.
  DraftBenchmark(const LoadedModel& model, int streams, int depth, int tokens);

  Run plain();
  // With no `depth`, the controller chooses.
  Run forced(double acceptance, std::optional<int> depth);

 private:
  void run(const Limits& limits, Drafters drafters, int tokens, Run& result);

  const LoadedModel& model_;
  int tokens_;
  int prompt_length_;
  std::vector<std::vector<Token>> texts_;  // For each stream: its prompt, then its reply.
  unsigned runs_ = 0;
};

}  // namespace headrace::engine
