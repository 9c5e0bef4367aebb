// Settles the sampling of a reply from the request, the flags, Qwen's presets and the checkpoint.
#pragma once

#include <map>

#include "chat/options.h"
#include "chat/prompt.h"
#include "checkpoint/checkpoint.h"

namespace headrace::chat {

class SamplingDefaults {
 public:
  // Throws an Error if the flags name a preset that the model lacks.
  SamplingDefaults(const checkpoint::Checkpoint& checkpoint, const SamplingOptions& flags);

  // Each setting comes from the first of these to give it: the request, a preset that the request
  // names, the flags, a preset that they name, the checkpoint. Where none is named, a sampled chat
  // on a checkpoint with Qwen's own values takes the preset of its thinking mode in their place.
  // Throws an Error if the request names a preset that the model lacks.
  SamplingOptions resolve(const SamplingOptions& request, const Prompt& prompt) const;

 private:
  SamplingOptions named(std::optional<Preset> preset) const;

  std::map<Preset, SamplingOptions> presets_;  // Empty unless the model is one of Qwen's families.
  SamplingOptions flags_;
  SamplingOptions checkpoint_;
  std::optional<Preset> for_thinking_;  // Unset if the checkpoint has values of its own.
};

}  // namespace headrace::chat
