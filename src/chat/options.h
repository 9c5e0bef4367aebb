#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "checkpoint/architecture.h"
#include "checkpoint/draft_head.h"
#include "engine/engine.h"

namespace headrace::chat {

// Settings that a request, a flag or the checkpoint may give. The first of these to give one wins.
struct SamplingOptions {
  std::optional<float> temperature;
  std::optional<int> top_k;  // 0 or less is off.
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> xtc_probability;
  std::optional<float> xtc_threshold;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<float> repetition_penalty;
  std::optional<int> penalty_window;  // -1 for all tokens.
  std::optional<std::int64_t> seed;   // -1 for a random one.
  std::optional<int> max_tokens;      // -1 for as many as fit.
};

// The values that requests and flags alike may give.
struct Range {
  double least;
  double most;

  constexpr bool contains(double value) const { return value >= least && value <= most; }
};

inline constexpr Range kProbabilityRange{0, 1};
inline constexpr Range kTemperatureRange{0, 100};
inline constexpr Range kAdditivePenaltyRange{-100, 100};
inline constexpr Range kRepetitionPenaltyRange{0.01, 100};

// Changes to the checkpoint's own scaling of positions.
struct RopeOptions {
  std::optional<checkpoint::Rope::Scaling> scaling;
  std::optional<double> factor;
  std::optional<int> original_context;
};

struct ModelOptions {
  engine::Options engine;
  checkpoint::DraftHeadOptions draft_head;
  bool head_demanded = false;  // Warn if there is no head, even though the model claims none.
  RopeOptions rope;
  SamplingOptions sampling;
  std::optional<bool> thinking;  // For a conversation that does not say. Unset: the template's way.
  std::filesystem::path template_file;  // Replaces the checkpoint's template.
};

// `preferred`, with each setting that it lacks taken from `fallback`.
SamplingOptions overlay(SamplingOptions preferred, const SamplingOptions& fallback);

// Draws a seed if there is none.
engine::SamplingParams sampling_params(const SamplingOptions& options);

// Sets the scaling and the window that follows from it. `wanted_context` stands in for a factor.
void rescale_rope(checkpoint::Architecture& architecture, const RopeOptions& options,
                  int wanted_context);

}  // namespace headrace::chat
