#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/sampling.h"
#include "base/token.h"
#include "engine/constraint.h"

namespace headrace::engine {

using backend::Sample;
using backend::SamplingParams;
using backend::ScoredToken;

struct Request {
  std::vector<Token> prompt;
  SamplingParams sampling;
  int max_tokens =
      std::numeric_limits<int>::max();  // Cut to the room left in the window. May be 0.
  int min_tokens = 0;                   // Stop tokens are forbidden before this many.
  std::vector<Token> stop_tokens;
  std::optional<int> top_logprobs;  // Score each token, and list this many of the likeliest.
  bool score_prompt = false;        // Also score each token of the prompt but the first.
  std::shared_ptr<Constraint> constraint;
  bool draft = true;
  bool background = false;  // Others go first, though not for ever.
};

enum class Finish : std::uint8_t {
  stop_token,  // The last token reported was a stop token.
  listener,    // The listener asked to stop.
  length,
  cancelled,
  failed,
};

struct DraftCount {
  int verified = 0;
  int accepted = 0;
};

struct Outcome {
  Finish finish = Finish::failed;
  std::string error;  // Why it failed.
  int prompt_tokens = 0;
  int reply_tokens = 0;
  double queue_ms = 0;
  double prompt_ms = 0;            // From admission to the reply's first token.
  double reply_ms = 0;             // From the reply's first token to its last.
  std::vector<DraftCount> drafts;  // For each position in a round, as deep as any went.

  DraftCount all_drafts() const {
    DraftCount all;
    for (const DraftCount& count : drafts) {
      all.verified += count.verified;
      all.accepted += count.accepted;
    }
    return all;
  }
};

// Hears one request's results on the engine's thread, so it must not block. If it throws, that
// request alone fails.
class Listener {
 public:
  virtual ~Listener() = default;

  // After each chunk of the prompt: how many of its tokens are read, and the time since admission.
  virtual void on_progress(int /*tokens*/, double /*milliseconds*/) {}

  // With score_prompt: once for each prompt token after the first, in order.
  virtual void on_prompt_token(const Sample& /*sample*/) {}

  // Each token of the reply, a stop token too. Returns whether to go on.
  virtual bool on_token(const Sample& sample) = 0;

  // Exactly once, last.
  virtual void on_finish(const Outcome& outcome) = 0;
};

// Cancels a request from any thread. It ends within one step, and its listener still hears how.
class Ticket {
 public:
  void cancel() const { cancelled_->store(true); }
  bool cancelled() const { return cancelled_->load(); }

 private:
  std::shared_ptr<std::atomic<bool>> cancelled_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace headrace::engine
