#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/sampling.h"

namespace headrace::backend::cpu {

// Turns a row of logits into a token. Its randomness is a function of the seed, the position and
// the token, never a stream, so a token does not depend on what was sampled before or beside it.
// Keep one for each thread: it reuses its buffers.
class Sampler {
 public:
  explicit Sampler(const Kernels& kernels) : kernels_(kernels) {}

  // What its buffers can grow to.
  static std::size_t most_bytes(int vocabulary) {
    return vocabulary * (sizeof(float) + sizeof(Candidate) + sizeof(int));
  }

  Sample sample(std::span<const float> logits, const SampleRequest& request);
  std::vector<Token> likeliest(std::span<const float> logits, int count);

 private:
  struct Candidate {
    float value;  // A logit, or later a weight relative to the likeliest token's.
    Token token;

    // Likelier first, and ties to the lower id.
    bool operator<(const Candidate& other) const {
      return value > other.value || (value == other.value && token < other.token);
    }
  };

  void score(std::span<const float> logits, int top_count, Sample& sample);
  void pick(std::span<const float> logits, const SampleRequest& request, Sample& sample);
  std::optional<Token> choose(std::span<const float> logits, const SampleRequest& request,
                              std::span<const Token> barred);
  void apply_penalties(const SampleRequest& request);
  void apply_mask(std::span<const std::uint32_t> allowed);
  void select_highest(std::span<const float> values, int count);
  void weigh_candidates(const SamplingParams& params, float top);
  void keep_nucleus(double mass);
  void exclude_top_choices(float threshold);
  Token race(std::uint64_t key) const;

  const Kernels& kernels_;
  std::vector<float> values_;
  std::vector<Candidate> candidates_;
  std::vector<int> counts_;  // For each token; all zero between calls.
};

}  // namespace headrace::backend::cpu
