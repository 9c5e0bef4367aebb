#include "model/decoder.h"

#include <array>

#include "model/rotary.h"

namespace headrace::model {
namespace {

using backend::Projection;
using backend::VectorId;

backend::AttentionInputs add_inputs(backend::Backend& backend,
                                    const checkpoint::AttentionShape& shape) {
  const int keys = shape.kv_heads * shape.head_size;
  return {.query = backend.add_buffer(shape.query_heads * shape.head_size * (shape.gated ? 2 : 1)),
          .key = backend.add_buffer(keys),
          .value = backend.add_buffer(keys)};
}

backend::DeltaInputs add_inputs(backend::Backend& backend, const checkpoint::DeltaShape& shape) {
  return {.qkv = backend.add_buffer(shape.channels()),
          .z = backend.add_buffer(shape.values()),
          .a = backend.add_buffer(shape.value_heads),
          .b = backend.add_buffer(shape.value_heads)};
}

}  // namespace

Decoder::Decoder(const checkpoint::Architecture& architecture,
                 const checkpoint::DecoderTensors& tensors, backend::Backend& backend)
    : backend_(backend),
      weights_(declare_weights(architecture, tensors, backend)),
      rotary_(make_rotary(architecture.rope)),
      residual_(backend.add_buffer(architecture.hidden)),
      attention_in_(add_inputs(backend, architecture.attention)),
      attention_out_(backend.add_buffer(architecture.attention.query_heads *
                                        architecture.attention.head_size)),
      delta_in_(add_inputs(backend, architecture.delta)),
      delta_out_(backend.add_buffer(architecture.delta.values())) {}

void Decoder::launch(const backend::Step& step) const {
  backend_.begin(step);
  backend_.embed(weights_.embedding, residual_);
  for (const LayerWeights& layer : weights_.layers) {
    std::visit([&](const auto& mixer) { mix(layer.mixer_norm, mixer); }, layer.mixer);
    // Once the last mixer has seen a row, only its own outputs can need it.
    if (&layer == &weights_.layers.back()) backend_.keep_output_rows(residual_);
    std::visit([&](const auto& ffn) { feed_forward(layer.ffn_norm, ffn); }, layer.ffn);
  }
  backend_.head(weights_.final_norm, residual_, weights_.head);
  backend_.sample();
}

void Decoder::mix(VectorId norm, const AttentionWeights& weights) const {
  backend_.project(norm, residual_,
                   std::array{Projection{weights.query, attention_in_.query},
                              Projection{weights.key, attention_in_.key},
                              Projection{weights.value, attention_in_.value}});
  backend_.attend(weights.params, rotary_, attention_in_, attention_out_);
  backend_.project_back(attention_out_, weights.output, residual_);
}

void Decoder::mix(VectorId norm, const DeltaWeights& weights) const {
  backend_.project(
      norm, residual_,
      std::array{Projection{weights.qkv, delta_in_.qkv}, Projection{weights.z, delta_in_.z},
                 Projection{weights.a, delta_in_.a}, Projection{weights.b, delta_in_.b}});
  backend_.delta_rule(weights.params, delta_in_, delta_out_);
  backend_.project_back(delta_out_, weights.output, residual_);
}

void Decoder::feed_forward(VectorId norm, const backend::Swiglu& weights) const {
  backend_.feed_forward(norm, weights, residual_);
}

void Decoder::feed_forward(VectorId norm, const MixtureWeights& weights) const {
  backend_.route(norm, residual_, weights.router, weights.shared_gate);
  backend_.run_experts(weights.experts, residual_);
}

}  // namespace headrace::model
