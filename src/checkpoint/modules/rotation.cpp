// ParoQuant's rotation of a matrix's input.
#include <algorithm>
#include <bit>
#include <bitset>
#include <cmath>

#include "base/error.h"
#include "base/portable_math.h"
#include "checkpoint/modules/module.h"

namespace headrace::checkpoint {
namespace {

using quant::InputTransform;

constexpr std::uint64_t kUsualRounds = 8;
constexpr std::uint64_t kMaxRounds = 64;
constexpr int kUsualGroup = 128;
constexpr float kMaxAngle = 65504;  // The largest F16.

// A sound group holds every index below its size, so the largest gives that away.
int find_group(const std::vector<std::int64_t>& pairs, std::uint64_t columns) {
  const std::uint64_t size = static_cast<std::uint64_t>(std::ranges::max(pairs)) + 1;
  const bool possible = size >= 2 && size <= InputTransform::kMaxGroup &&
                        std::has_single_bit(size) && columns % size == 0;
  if (possible) return static_cast<int>(size);
  return static_cast<int>(std::min<std::uint64_t>(kUsualGroup, columns & -columns));
}

InputTransform::Turn to_turn(const Part& theta, float angle) {
  if (std::abs(angle) > kMaxAngle) {
    theta.tensor.reject(fmt::format("holds {}; expected angles in radians", angle));
  }
  const auto [sine, cosine] = portable::sincos(angle);
  return {static_cast<float>(cosine), static_cast<float>(sine)};
}

}  // namespace

bool has_rotation(const Module& module) {
  return module.find("theta") != nullptr || module.find("pairs") != nullptr ||
         module.find("channel_scales") != nullptr;
}

Rotation read_rotation(const Module& module) {
  const std::uint64_t columns = module.columns;
  const Part theta = module.take("theta", {kUsualRounds, columns / 2});
  const std::uint64_t rounds = theta.rows();
  if (rounds == 0 || rounds > kMaxRounds || columns % 2 != 0) {
    theta.reject_shape(fmt::format("1 to {} rounds of {} angles", kMaxRounds, columns / 2));
  }
  const Vector angles = theta.finite_floats({rounds, columns / 2});
  const Part pairs = module.take("pairs", {rounds, columns});
  const std::vector<std::int64_t> indices = pairs.integers({rounds, columns});
  const Part gains = module.take("channel_scales", {1, columns});

  auto rotation = std::make_shared<InputTransform>();
  rotation->gains = gains.finite_floats({columns});
  rotation->rounds = static_cast<int>(rounds);
  const int group = rotation->group = find_group(indices, columns);
  rotation->stored_bytes = theta.tensor.bytes + pairs.tensor.bytes + gains.tensor.bytes;
  rotation->pairs.reserve(indices.size());
  rotation->turns.reserve(angles.size());
  for (std::size_t first = 0; first < columns; first += group) {
    for (std::size_t round = 0; round < rounds; ++round) {
      std::bitset<InputTransform::kMaxGroup> seen;
      const std::size_t start = round * columns + first;
      for (std::size_t i = start; i < start + group; ++i) {
        const std::int64_t index = indices[i];
        if (index < 0 || index >= group || seen[index]) {
          pairs.tensor.reject(fmt::format(
              "holds {} at index {}; expected each group to be a permutation of 0 to {}", index, i,
              group - 1));
        }
        seen[index] = true;
        rotation->pairs.push_back(static_cast<std::uint8_t>(index));
        if (i % 2 == 0) rotation->turns.push_back(to_turn(theta, angles[i / 2]));
      }
    }
  }
  return rotation;
}

}  // namespace headrace::checkpoint
