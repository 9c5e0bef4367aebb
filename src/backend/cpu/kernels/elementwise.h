// Kernels over plain vectors. Element i always meets lane i % kLanes, so sums have one order.
#pragma once

#include <cstdint>

#include "backend/cpu/kernels/lanes.h"

namespace headrace::backend::cpu {

template <class Isa>
struct Elementwise {
  using F = Floats<Isa>;
  using W = Words<Isa>;

  // Adding this rounds a small float to a whole number, ties to even, in the mantissa's low bits.
  static constexpr float kRounder = 0x1.8p23F;
  static constexpr float kInfinity = __builtin_inff();

  // Results below exp(-64) are 0, which keeps slow subnormals out of what is multiplied by them.
  HEADRACE_INLINE static F exp(F x) {
    constexpr float kLowest = -64;
    const F bounded = x.at_least(F::all(kLowest)).at_most(F::all(88));
    const F rounded = fma(bounded, F::all(0x1.715476p0F), F::all(kRounder));
    const F doublings = rounded - F::all(kRounder);
    F rest = fma(doublings, F::all(-0x1.62e4p-1F), bounded);
    rest = fma(doublings, F::all(-0x1.7f7d1cp-20F), rest);

    constexpr float kTaylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    F series = F::all(1.0F / 5040);
    HEADRACE_UNROLL
    for (const float term : kTaylor) series = fma(series, rest, F::all(term));
    const F power = F::from_bits((rounded.bits() + W::all(127)) << 23);
    return (series * power).zero_where_below(x, kLowest);
  }

  HEADRACE_INLINE static F times_sigmoid(F x, F gate) { return x / (F::all(1) + exp(-gate)); }

  static void quantise(const float* x, int blocks, ActivationBlock* out) {
    for (; blocks > 0; --blocks, x += kBlock, ++out) {
      const F halves[] = {F::load(x), F::load(x + kLanes)};
      const float peak = max_lanes(halves[0].abs().at_least(halves[1].abs()));
      const F inverse = F::all(peak > 0x1p-100F ? 127 / peak : 0);
      // x * 0 is NaN for a NaN or an infinity, which would otherwise vanish into the codes.
      out->scale = peak / 127 + sum_lanes((halves[0] + halves[1]) * F::all(0));

      int pairs[2][2];
      HEADRACE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const W codes =
            fma(halves[half], inverse, F::all(kRounder)).bits() - F::all(kRounder).bits();
        codes.store_i8(out->codes + half * kLanes);
        const auto sums = fold_to_four<FourInts>(codes, [](auto a, auto b) { return a + b; });
        pairs[half][0] = sums[0] + sums[1];
        pairs[half][1] = sums[2] + sums[3];
      }
      HEADRACE_UNROLL
      for (int pair = 0; pair < 2; ++pair) {
        const int whole = pairs[0][pair] + pairs[1][pair];
        out->zero_terms[0][pair] = static_cast<std::int16_t>(-kHalfZero * pairs[0][pair]);
        out->zero_terms[1][pair] = static_cast<std::int16_t>(-kHalfZero * pairs[1][pair]);
        out->zero_terms[2][pair] = static_cast<std::int16_t>(-kWholeZero * whole);
      }
      out->first_half_sum = static_cast<float>(pairs[0][0] + pairs[0][1]);
      out->sum = static_cast<float>(pairs[0][0] + pairs[0][1] + pairs[1][0] + pairs[1][1]);
    }
  }

  static float sum_squares(const float* x, int size) {
    F sum = F::all(0);
    for (int i = 0; i < size; i += kLanes) {
      const F value = F::load(x + i, size - i);
      sum = fma(value, value, sum);
    }
    return sum_lanes(sum);
  }

  static float maximum(const float* x, int size) {
    F top = F::all(-kInfinity);
    for (int i = 0; i < size; i += kLanes) top = top.at_least(F::load(x + i, size - i, -kInfinity));
    return max_lanes(top);
  }

  static void scale(const float* x, float factor, const float* gain, int size, float* out) {
    for (int i = 0; i < size; i += kLanes) {
      F value = F::load(x + i, size - i) * F::all(factor);
      if (gain != nullptr) value = value * F::load(gain + i, size - i);
      value.store(out + i, size - i);
    }
  }

  static void blend(float* y, float keep, const float* x, float weight, int size) {
    for (int i = 0; i < size; i += kLanes) {
      const F kept = F::load(y + i, size - i) * F::all(keep);
      fma(F::load(x + i, size - i), F::all(weight), kept).store(y + i, size - i);
    }
  }

  static float exponentiate(float* x, float top, float factor, int size) {
    F sum = F::all(0);
    for (int i = 0; i < size; i += kLanes) {
      const F value = exp((F::load(x + i, size - i, -kInfinity) - F::all(top)) * F::all(factor));
      value.store(x + i, size - i);
      sum = sum + value;
    }
    return sum_lanes(sum);
  }

  static void silu_gate(const float* x, const float* gate, int size, float* out) {
    for (int i = 0; i < size; i += kLanes) {
      const F g = F::load(gate + i, size - i);
      (F::load(x + i, size - i) * times_sigmoid(g, g)).store(out + i, size - i);
    }
  }

  static void sigmoid_gate(const float* x, const float* gate, int size, float* out) {
    for (int i = 0; i < size; i += kLanes) {
      times_sigmoid(F::load(x + i, size - i), F::load(gate + i, size - i)).store(out + i, size - i);
    }
  }

  static void convolve(const float* const* inputs, const float* weights, int stride, int taps,
                       int first, int size, float* out) {
    for (int i = 0; i < size; i += kLanes) {
      F sum = F::all(0);
      for (int tap = 0; tap < taps; ++tap) {
        sum = fma(F::load(weights + tap * stride + first + i, size - i),
                  F::load(inputs[tap] + first + i, size - i), sum);
      }
      sum.store(out + i, size - i);
    }
    // A loop of its own is short enough for the CPU to overlap its long chains.
    for (int i = 0; i < size; i += kLanes) {
      const F sum = F::load(out + i, size - i);
      times_sigmoid(sum, sum).store(out + i, size - i);
    }
  }

  static void to_f16(const float* x, int size, std::uint16_t* out) {
    constexpr float kLargest = 65504;
    for (int i = 0; i < size; i += kLanes) {
      const F value = F::load(x + i, size - i);
      value.at_least(F::all(-kLargest)).at_most(F::all(kLargest)).store_f16(out + i);
    }
  }
};

}  // namespace headrace::backend::cpu
