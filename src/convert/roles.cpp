#include "convert/roles.h"

#include <span>

namespace headrace::convert {
namespace {

checkpoint::Matrix* matrix_in(checkpoint::Matrix& matrix) { return &matrix; }
checkpoint::Matrix* matrix_in(checkpoint::Linear& linear) { return &linear.weight; }
backend::MatrixId* matrix_in(backend::Linear& linear) { return &linear.weight; }

std::span<checkpoint::SwigluTensors> experts_of(checkpoint::MixtureTensors& mixture, bool routed) {
  return routed ? std::span(mixture.experts) : std::span(&mixture.shared, 1);
}

std::span<backend::Swiglu> experts_of(model::MixtureWeights& mixture, bool routed) {
  const std::span all = mixture.experts;
  return routed ? all.first(all.size() - 1) : all.last(1);
}

// A layer's tensors and its handles have the same members.
template <class Matrix, class Layer>
std::vector<Matrix*> find(Layer& layer, Role role) {
  std::vector<Matrix*> found;
  const auto offer = [&](Role its_role, auto& part) {
    if (its_role == role) found.push_back(matrix_in(part));
  };
  const auto offer_block = [&](auto& block, bool routed) {
    offer(routed ? Role::routed_gate : Role::gate, block.gate);
    offer(routed ? Role::routed_up : Role::up, block.up);
    offer(routed ? Role::routed_down : Role::down, block.down);
  };
  if (auto* attention = std::get_if<0>(&layer.mixer)) {
    offer(Role::query, attention->query);
    offer(Role::key, attention->key);
    offer(Role::value, attention->value);
    offer(Role::attention_output, attention->output);
  } else {
    auto& delta = std::get<1>(layer.mixer);
    offer(Role::qkv, delta.qkv);
    offer(Role::z, delta.z);
    offer(Role::delta_output, delta.output);
  }
  if (auto* dense = std::get_if<0>(&layer.ffn)) {
    offer_block(*dense, false);
  } else {
    const bool routed = is_routed(role);
    for (auto& block : experts_of(std::get<1>(layer.ffn), routed)) offer_block(block, routed);
  }
  return found;
}

}  // namespace

std::vector<checkpoint::Matrix*> matrices_of(checkpoint::LayerTensors& layer, Role role) {
  return find<checkpoint::Matrix>(layer, role);
}

std::vector<backend::MatrixId*> matrices_of(model::LayerWeights& layer, Role role) {
  return find<backend::MatrixId>(layer, role);
}

}  // namespace headrace::convert
