// Instantiates every kernel for one instruction set.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/plain_product.h"
#include "backend/cpu/kernels/quantised_product.h"
#include "backend/cpu/kernels/recurrence.h"

namespace headrace::backend::cpu {

template <class... Products>
Multiply first_that_handles(const quant::Encoding& encoding) {
  Multiply found = nullptr;
  (void)((Products::handles(encoding) && (found = Products::multiply)) || ...);
  return found;
}

template <class Isa>
Multiply find_multiply(const quant::Encoding& encoding) {
  using quant::Scalar;
  constexpr bool kAffine = true;
  constexpr bool kSymmetric = false;
  // clang-format off
  return first_that_handles<
      PlainProduct<Isa, Scalar::f32>,
      PlainProduct<Isa, Scalar::f16>,
      PlainProduct<Isa, Scalar::bf16>,
      QuantisedProduct<Isa, 2, kAffine, 0>,
      QuantisedProduct<Isa, 3, kAffine, 0>,
      QuantisedProduct<Isa, 4, kAffine, 0>,
      QuantisedProduct<Isa, 5, kAffine, 0>,
      QuantisedProduct<Isa, 6, kAffine, 0>,
      QuantisedProduct<Isa, 8, kAffine, 0>,
      QuantisedProduct<Isa, 4, kAffine, 32>,
      QuantisedProduct<Isa, 5, kAffine, 32>,
      QuantisedProduct<Isa, 4, kSymmetric, 0>,
      QuantisedProduct<Isa, 5, kSymmetric, 0>,
      QuantisedProduct<Isa, 8, kSymmetric, 0>,
      QuantisedProduct<Isa, 6, kSymmetric, 16>>(encoding);
  // clang-format on
}

template <class Isa>
constexpr Kernels make_kernels(const char* name, const KvKernels* kv) {
  using Vectors = Elementwise<Isa>;
  return {.name = name,
          .kv = kv,
          .find_multiply = find_multiply<Isa>,
          .quantise = Vectors::quantise,
          .recur = DeltaRule<Isa>::recur,
          .sum_squares = Vectors::sum_squares,
          .maximum = Vectors::maximum,
          .scale = Vectors::scale,
          .blend = Vectors::blend,
          .exponentiate = Vectors::exponentiate,
          .silu_gate = Vectors::silu_gate,
          .sigmoid_gate = Vectors::sigmoid_gate,
          .convolve = Vectors::convolve,
          .to_f16 = Vectors::to_f16};
}

}  // namespace headrace::backend::cpu
