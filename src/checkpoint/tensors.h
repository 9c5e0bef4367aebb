// A decoder's tensors by role, with every file format's conventions undone. Shapes are already
// checked against the Architecture. Matrices are still in their files; vectors are read.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "quant/encoded_matrix.h"

namespace headrace::checkpoint {

using Matrix = quant::EncodedMatrix;

// A norm's vector is the gain that multiplies rms(x): any "+1" is already in it.
using Vector = std::vector<float>;

struct Linear {
  Matrix weight;
  Vector bias;  // Empty if there is none.
};

struct AttentionTensors {
  Linear query, key, value, output;
  Vector query_norm, key_norm;  // [head_size], or both empty.
};

struct DeltaTensors {
  Matrix qkv, z, a, b, output;
  Vector conv;     // [channels, conv_width]; the last tap meets the current token.
  Vector decay;    // [value_heads]: -exp(A_log).
  Vector dt_bias;  // [value_heads]
  Vector norm;     // [value_size]
};

struct SwigluTensors {
  Linear gate, up, down;
};

struct MixtureTensors {
  Matrix router;                       // [experts, hidden]
  std::vector<SwigluTensors> experts;  // No biases. Each matrix has its own codec.
  Matrix shared_gate;                  // [1, hidden]
  SwigluTensors shared;
};

struct LayerTensors {
  Vector mixer_norm;
  std::variant<AttentionTensors, DeltaTensors> mixer;
  Vector ffn_norm;
  std::variant<SwigluTensors, MixtureTensors> ffn;
};

// Predicts the token after next. The embedding and the output head are the decoder's.
struct DraftHeadTensors {
  Vector embedding_norm, hidden_norm;
  Matrix join;  // [hidden, 2 * hidden]: on the next token's embedding, then the hidden state.
  LayerTensors layer;  // Attention, with the decoder's own sizes.
  Vector final_norm;
};

struct DecoderTensors {
  Matrix embedding;
  std::vector<LayerTensors> layers;
  Vector final_norm;
  std::optional<Matrix> head;  // Absent when tied to the embedding.
  std::optional<DraftHeadTensors> draft_head;
};

}  // namespace headrace::checkpoint
