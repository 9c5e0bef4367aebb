// What some formats do to a matrix's input before the product. It cannot be folded into quantised
// weights without changing them, so a backend applies it to every row, before it quantises that.
#pragma once

#include <cstdint>
#include <vector>

namespace headrace::quant {

// y = W u, where u is x after each of these steps that is not empty:
//
//   u[k] = x[order[k]]     GPTQ's columns, sorted by group
//   u[k] = u[k] * gains[k]
//   in each group, for each round and each of its pairs (i, j):     ParoQuant
//     (u[i], u[j]) = (u[i] * cosine + u[j] * sine, u[j] * cosine - u[i] * sine)
//
// Each product and sum is rounded to a float by itself.
struct InputTransform {
  static constexpr int kMaxGroup = 256;

  struct Turn {
    float cosine, sine;
  };

  std::vector<int> order;
  std::vector<float> gains;

  int group = 0;  // A power of two that divides the row; 0 if there are no rounds.
  int rounds = 0;
  std::vector<std::uint8_t> pairs;  // [groups, rounds, group]: indices within the group.
  std::vector<Turn> turns;          // [groups, rounds, group / 2]

  std::uint64_t stored_bytes = 0;  // In the file.

  std::uint64_t bytes() const {
    return order.size() * sizeof(int) + gains.size() * sizeof(float) + pairs.size() +
           turns.size() * sizeof(Turn);
  }
};

}  // namespace headrace::quant
