#pragma once

#include "backend/backend.h"
#include "model/weights.h"

namespace headrace::model {

// The forward pass, for every supported family and every backend.
class Decoder {
 public:
  // Declares its weights and buffers; the backend must load before the first step.
  Decoder(const checkpoint::Architecture& architecture, const checkpoint::DecoderTensors& tensors,
          backend::Backend& backend);

  const Weights& weights() const { return weights_; }

  // Queues the step. The backend's finish() gives its results.
  void launch(const backend::Step& step) const;

 private:
  void mix(backend::VectorId norm, const AttentionWeights& weights) const;
  void mix(backend::VectorId norm, const DeltaWeights& weights) const;
  void feed_forward(backend::VectorId norm, const backend::Swiglu& weights) const;
  void feed_forward(backend::VectorId norm, const MixtureWeights& weights) const;

  backend::Backend& backend_;
  Weights weights_;
  backend::Rotary rotary_;
  backend::BufferId residual_;
  backend::AttentionInputs attention_in_;
  backend::BufferId attention_out_;
  backend::DeltaInputs delta_in_;
  backend::BufferId delta_out_;
};

}  // namespace headrace::model
