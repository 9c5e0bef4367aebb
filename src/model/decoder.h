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

  backend::Backend& backend() const { return backend_; }
  const Weights& weights() const { return weights_; }

  int layers() const { return static_cast<int>(weights_.layers.size()); }

  // Each of these queues a step. The backend's finish() gives its results.
  void launch(const backend::Step& step) const;

  // The same step, one layer at a time and in order, with the results after the last. Other
  // sequences may take whole steps in between.
  void launch_layer(const backend::Step& step, int layer) const;

  // The draft head's step. Its row t holds the model's hidden state at t and the token at t + 1,
  // and predicts the token at t + 2. Its logits are the shortlist's.
  void launch_draft(const backend::Step& step) const;

  // For calibration: half a layer, of any weights that the backend holds, on rows that bring their
  // embeddings. The result is left in residual().
  void launch_mixer(const backend::Step& step, const LayerWeights& layer) const;
  void launch_feed_forward(const backend::Step& step, const LayerWeights& layer) const;
  backend::BufferId residual() const { return residual_; }
  // What the mixer's output projection was given.
  backend::BufferId mixed(const LayerWeights& layer) const;

 private:
  void run_layer(int index, backend::BufferId x) const;
  void run(const LayerWeights& layer, backend::BufferId x, bool last) const;
  void mix(backend::VectorId norm, const AttentionWeights& weights, backend::BufferId x) const;
  void mix(backend::VectorId norm, const DeltaWeights& weights, backend::BufferId x) const;
  void feed_forward(backend::VectorId norm, const backend::Swiglu& weights,
                    backend::BufferId x) const;
  void feed_forward(backend::VectorId norm, const MixtureWeights& weights,
                    backend::BufferId x) const;

  backend::Backend& backend_;
  Weights weights_;
  backend::Rotary rotary_;
  backend::BufferId residual_;
  backend::BufferId paused_residual_;  // Of the step that goes layer by layer.
  backend::AttentionInputs attention_in_;
  backend::BufferId attention_out_;
  backend::DeltaInputs delta_in_;
  backend::BufferId delta_out_;
};

}  // namespace headrace::model
