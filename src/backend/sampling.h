#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"

namespace headrace::backend {

struct LogitBias {
  Token token;
  float bias;  // May be minus infinity.
};

// Applied in this order: bias, penalties, temperature, top-k, top-p, min-p, XTC.
struct SamplingParams {
  std::uint64_t seed = 0;
  std::vector<LogitBias> logit_bias;
  float repetition_penalty = 1;  // On tokens of the prompt and the reply.
  float presence_penalty = 0;    // On tokens of the reply.
  float frequency_penalty = 0;   // On tokens of the reply, for each time.
  int penalty_window = -1;       // Penalties see only this many last tokens; -1 for all.
  float temperature = 1;         // 0 is greedy.
  int top_k = 0;                 // 0 is off.
  float top_p = 1;
  float min_p = 0;
  float xtc_probability = 0;
  float xtc_threshold = 0.1F;
};

// Overrules some choices and leaves the others exactly as they were, which a mask cannot: it moves
// the cuts of top-k and top-p. The second choice is made from the same logits and the same noise.
struct Veto {
  std::span<const Token> tokens = {};     // If one of these is chosen,
  std::optional<Token> replacement = {};  // take this one,
  std::span<const Token> barred = {};     // or else choose again without these, if any is left.
};

// What to make of one row of logits.
struct SampleRequest {
  const SamplingParams* params = nullptr;
  // Every token before the one to choose. Its length is the position that keys the noise.
  std::span<const Token> history;
  int prompt_length = 0;
  // Bit t is set if token t may be chosen. Tokens past its end may not; at least one must be set.
  std::span<const std::uint32_t> allowed;
  Veto veto;
  std::optional<Token> forced;      // Take this token and only score it.
  std::optional<int> top_logprobs;  // Score the token, and list this many of the likeliest.
};

inline constexpr int kMaxTopLogprobs = 20;

struct ScoredToken {
  Token token = 0;
  float logprob = 0;  // Under the model's own distribution, before any sampling option.

  bool operator==(const ScoredToken&) const = default;
};

struct Sample {
  ScoredToken chosen;
  bool finite = true;   // False if the logits held NaN or infinity, and nothing else here counts.
  bool vetoed = false;  // The first choice was overruled.
  int top_count = 0;
  std::array<ScoredToken, kMaxTopLogprobs> top_storage{};

  // Likeliest first; ties go to the lower id.
  std::span<const ScoredToken> top() const {
    return {top_storage.data(), static_cast<std::size_t>(top_count)};
  }
  bool operator==(const Sample&) const = default;
};

}  // namespace headrace::backend
