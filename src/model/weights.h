// A decoder's weights by role, as handles to what a backend holds.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/architecture.h"
#include "checkpoint/tensors.h"

namespace headrace::model {

struct AttentionWeights {
  backend::Linear query, key, value, output;
  backend::AttentionParams params;
};

struct DeltaWeights {
  backend::Linear qkv, z, a, b, output;
  backend::DeltaParams params;
};

struct MixtureWeights {
  backend::MatrixId router{};
  backend::MatrixId shared_gate{};
  std::vector<backend::Swiglu> experts;  // The shared one is the last.
};

struct LayerWeights {
  backend::VectorId mixer_norm{};
  std::variant<AttentionWeights, DeltaWeights> mixer;
  backend::VectorId ffn_norm{};
  std::variant<backend::Swiglu, MixtureWeights> ffn;
};

struct DraftHeadWeights {
  backend::JoinParams join;
  LayerWeights layer;
  backend::VectorId final_norm{};
};

struct Weights {
  backend::MatrixId embedding{};
  std::vector<LayerWeights> layers;
  backend::VectorId final_norm{};
  backend::MatrixId head{};
  std::optional<DraftHeadWeights> draft_head;

  std::uint64_t stored_bytes = 0;  // Of all the matrices, in their files.
  std::uint64_t step_bytes = 0;    // What decoding one token moves: weights as stored, and state.
};

// Declares the tensors to the backend, which reads them when it is told to load.
Weights declare_weights(const checkpoint::Architecture& architecture,
                        const checkpoint::DecoderTensors& tensors, backend::Backend& backend);

}  // namespace headrace::model
