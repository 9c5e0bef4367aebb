// Settles the sampling of a reply from the request, the flags, Qwen's presets and the checkpoint.
#pragma once

#include <cstdint>

#include "chat/options.h"
#include "chat/prompt.h"
#include "checkpoint/checkpoint.h"

namespace headrace::chat {

class SamplingDefaults {
 public:
  // Throws an Error if the flags name a preset that the model lacks.
  SamplingDefaults(const checkpoint::Checkpoint& checkpoint, const SamplingOptions& flags);

  // Each setting comes from the first of these to give it: the request, a preset that the request
  // names, the flags, a preset that they name, a fine-tune's own values, the preset for the
  // prompt's thinking mode, the checkpoint. Throws an Error if the model lacks a named preset.
  SamplingOptions resolve(const SamplingOptions& request, const Prompt& prompt) const;

 private:
  SamplingOptions flags_;
  SamplingOptions checkpoint_;
};

}  // namespace headrace::chat
