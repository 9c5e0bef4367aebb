#include "model/decoder.h"

#include <array>

#include "model/rotary.h"

namespace headrace::model {
namespace {

using backend::BufferId;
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
      paused_residual_(backend.add_buffer(architecture.hidden)),
      attention_in_(add_inputs(backend, architecture.attention)),
      attention_out_(backend.add_buffer(architecture.attention.query_heads *
                                        architecture.attention.head_size)),
      delta_in_(add_inputs(backend, architecture.delta)),
      delta_out_(backend.add_buffer(architecture.delta.values())) {}

void Decoder::launch(const backend::Step& step) const {
  backend_.begin(step);
  for (int layer = 0; layer < layers(); ++layer) run_layer(layer, residual_);
}

void Decoder::launch_layer(const backend::Step& step, int layer) const {
  backend_.begin(step);
  run_layer(layer, paused_residual_);
}

void Decoder::launch_draft(const backend::Step& step) const {
  const DraftHeadWeights& head = weights_.draft_head.value();
  backend_.begin(step);
  backend_.embed(weights_.embedding, residual_);
  backend_.join(head.join, residual_);
  if (step.samples.empty()) {
    // With one layer, a row leaves nothing behind but its key and value.
    const auto& attention = std::get<AttentionWeights>(head.layer.mixer);
    backend_.project(head.layer.mixer_norm, residual_,
                     std::array{Projection{attention.key, attention_in_.key},
                                Projection{attention.value, attention_in_.value}});
    backend_.cache_keys(attention.params, rotary_, attention_in_);
    return;
  }
  run(head.layer, residual_, /*last=*/true);
  backend_.shortlist_head(head.final_norm, residual_);
  backend_.sample();
}

void Decoder::launch_mixer(const backend::Step& step, const LayerWeights& layer) const {
  backend_.begin(step);
  backend_.embed(weights_.embedding, residual_);
  std::visit([&](const auto& mixer) { mix(layer.mixer_norm, mixer, residual_); }, layer.mixer);
}

void Decoder::launch_feed_forward(const backend::Step& step, const LayerWeights& layer) const {
  backend_.begin(step);
  backend_.embed(weights_.embedding, residual_);
  std::visit([&](const auto& ffn) { feed_forward(layer.ffn_norm, ffn, residual_); }, layer.ffn);
}

BufferId Decoder::mixed(const LayerWeights& layer) const {
  return std::holds_alternative<AttentionWeights>(layer.mixer) ? attention_out_ : delta_out_;
}

// The embedding goes with the first layer, and the logits with the last.
void Decoder::run_layer(int index, BufferId x) const {
  const bool last = index + 1 == layers();
  if (index == 0) backend_.embed(weights_.embedding, x);
  run(weights_.layers[index], x, last);
  if (!last) return;
  backend_.head(weights_.final_norm, x, weights_.head);
  backend_.sample();
}

void Decoder::run(const LayerWeights& layer, BufferId x, bool last) const {
  // Once the last mixer has seen a row, only its own outputs can need it.
  auto mixer = layer.mixer;
  if (auto* attention = std::get_if<AttentionWeights>(&mixer))
    attention->params.outputs_only = last;
  std::visit([&](const auto& weights) { mix(layer.mixer_norm, weights, x); }, mixer);
  if (last) backend_.keep_output_rows(x);
  std::visit([&](const auto& ffn) { feed_forward(layer.ffn_norm, ffn, x); }, layer.ffn);
}

void Decoder::mix(VectorId norm, const AttentionWeights& weights, BufferId x) const {
  backend_.project(norm, x,
                   std::array{Projection{weights.query, attention_in_.query},
                              Projection{weights.key, attention_in_.key},
                              Projection{weights.value, attention_in_.value}});
  backend_.attend(weights.params, rotary_, attention_in_, attention_out_);
  backend_.project_back(attention_out_, weights.output, x);
}

void Decoder::mix(VectorId norm, const DeltaWeights& weights, BufferId x) const {
  backend_.project(
      norm, x,
      std::array{Projection{weights.qkv, delta_in_.qkv}, Projection{weights.z, delta_in_.z},
                 Projection{weights.a, delta_in_.a}, Projection{weights.b, delta_in_.b}});
  backend_.delta_rule(weights.params, delta_in_, delta_out_);
  backend_.project_back(delta_out_, weights.output, x);
}

void Decoder::feed_forward(VectorId norm, const backend::Swiglu& weights, BufferId x) const {
  backend_.feed_forward(norm, weights, x);
}

void Decoder::feed_forward(VectorId norm, const MixtureWeights& weights, BufferId x) const {
  backend_.route(norm, x, weights.router, weights.shared_gate);
  backend_.run_experts(weights.experts, x);
}

}  // namespace headrace::model
