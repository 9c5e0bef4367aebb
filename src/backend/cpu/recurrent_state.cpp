#include "backend/cpu/recurrent_state.h"

#include <algorithm>
#include <cassert>

#include "base/error.h"

namespace headrace::backend::cpu {

RecurrentState::RecurrentState(const Context& context)
    : shape_(context.architecture.delta),
      layers_(context.layers(checkpoint::Mixer::delta)),
      matrix_floats_(shape_.key_size * round_up(shape_.value_size, kStrip)),
      layer_floats_(shape_.value_heads * matrix_floats_ +
                    round_up((shape_.conv_width - 1) * shape_.channels(), kLanes)),
      log_floats_(shape_.channels() + 2 * shape_.value_heads),
      memory_(bytes_with(context.capacity.tentative_rows)),
      pending_(layers_) {}

void RecurrentState::reset() {
  std::fill_n(memory_.data(), bytes_with(0), std::byte{0});
  accept(0);
}

void RecurrentState::save(std::span<std::byte> into) const {
  assert(into.size() == saved_bytes());
  std::copy_n(memory_.data(), saved_bytes(), into.data());
}

void RecurrentState::restore(std::span<const std::byte> saved) {
  if (saved.size() != saved_bytes()) {
    fail("a saved state of {} bytes does not fit this model", saved.size());
  }
  std::ranges::copy(saved, memory_.data());
  accept(0);
}

}  // namespace headrace::backend::cpu
