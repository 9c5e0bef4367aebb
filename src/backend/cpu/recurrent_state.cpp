#include "backend/cpu/recurrent_state.h"

#include <algorithm>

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

std::vector<std::byte> RecurrentState::save() const {
  return {memory_.data(), memory_.data() + bytes_with(layers_ == 0 ? 0 : pending(0))};
}

void RecurrentState::restore(std::span<const std::byte> saved) {
  int rows = 0;
  while (layers_ > 0 && bytes_with(rows) < saved.size()) ++rows;
  if (saved.size() != bytes_with(rows) || saved.size() > memory_.size()) {
    fail("a saved state of {} bytes does not fit this model", saved.size());
  }
  std::ranges::copy(saved, memory_.data());
  accept(rows);
}

}  // namespace headrace::backend::cpu
