// The matrices of a layer that may be quantised. The others are small, and stay as they are.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "checkpoint/tensors.h"
#include "model/weights.h"

namespace headrace::convert {

// `gate`, `up` and `down` are a dense block's, or the shared expert's. MLX stacks the routed
// experts, so one role stands for that matrix of them all.
enum class Role : std::uint8_t {
  query,
  key,
  value,
  attention_output,
  qkv,
  z,
  delta_output,
  gate,
  up,
  down,
  routed_gate,
  routed_up,
  routed_down,
};

inline constexpr std::array kRoles{
    Role::query,      Role::key,  Role::value,        Role::attention_output,
    Role::qkv,        Role::z,    Role::delta_output, Role::gate,
    Role::up,         Role::down, Role::routed_gate,  Role::routed_up,
    Role::routed_down};

constexpr bool is_in_mixer(Role role) { return role < Role::gate; }
constexpr bool is_routed(Role role) { return role >= Role::routed_gate; }

// Empty if the layer has no such role.
std::vector<checkpoint::Matrix*> matrices_of(checkpoint::LayerTensors& layer, Role role);
std::vector<backend::MatrixId*> matrices_of(model::LayerWeights& layer, Role role);

}  // namespace headrace::convert
