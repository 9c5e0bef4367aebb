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

template <class Isa, Packing P, int PackedRows = 6>
using Packed = QuantisedProduct<Isa, PackedReader<Isa, P>, PackedRows>;

// Spans of 16 with biases are rare, and always unpacked first.
template <class Isa, int Bits>
using HalfSpans = Packed<Isa, Packing{.bits = Bits, .affine = true, .half_spans = true}, 0>;

// Looking points up costs far more than storing them, so only a lone row gains by not storing.
template <class Isa, int PointSize, int IndexBits, int FlagRun, bool EvenFlags, int StepBits,
          int Subgroup, int Zero>
using Points = QuantisedProduct<
    Isa,
    LatticeReader<Isa, quant::Lattice{PointSize, IndexBits, FlagRun, EvenFlags, StepBits, nullptr},
                  Subgroup, Zero>,
    1>;

template <class Isa>
Multiply find_multiply(const quant::Encoding& encoding) {
  using quant::Scalar;
  // clang-format off
  return first_that_handles<
      PlainProduct<Isa, Scalar::f32>,
      PlainProduct<Isa, Scalar::f16>,
      PlainProduct<Isa, Scalar::bf16>,
      PlainProduct<Isa, Scalar::e4m3>,
      Packed<Isa, Packing{.bits = 2, .affine = true}>,
      Packed<Isa, Packing{.bits = 3, .affine = true}>,
      Packed<Isa, Packing{.bits = 4, .affine = true}>,
      Packed<Isa, Packing{.bits = 5, .affine = true}>,
      Packed<Isa, Packing{.bits = 6, .affine = true}>,
      Packed<Isa, Packing{.bits = 8, .affine = true}>,
      HalfSpans<Isa, 2>, HalfSpans<Isa, 3>, HalfSpans<Isa, 4>,
      HalfSpans<Isa, 5>, HalfSpans<Isa, 6>, HalfSpans<Isa, 8>,
      Packed<Isa, Packing{.bits = 4}>,
      Packed<Isa, Packing{.bits = 5}>,
      Packed<Isa, Packing{.bits = 8}>,
      Packed<Isa, Packing{.bits = 2, .affine = true, .subgroup = 16}, 4>,    // Q2_K
      Packed<Isa, Packing{.bits = 3, .subgroup = 16}, 4>,                    // Q3_K
      Packed<Isa, Packing{.bits = 4, .affine = true, .subgroup = 32}>,       // Q4_K
      Packed<Isa, Packing{.bits = 5, .affine = true, .subgroup = 32}>,       // Q5_K
      Packed<Isa, Packing{.bits = 6, .subgroup = 16}>,                       // Q6_K
      Packed<Isa, Packing{.bits = 4, .codebook_zero = 128}, 4>,              // IQ4_NL
      Packed<Isa, Packing{.bits = 4, .subgroup = 32, .codebook_zero = 128}, 4>,  // IQ4_XS
      Packed<Isa, Packing{.bits = 4, .codebook_zero = 16, .scalar = Scalar::e8m0}, 4>,  // MXFP4
      Packed<Isa, Packing{.bits = 4, .half_spans = true, .codebook_zero = 32,
                          .scalar = Scalar::e4m3}, 4>,  // NVFP4
      Points<Isa, 8, 11, 32, false, 3, 32, 16>,             // IQ1_S
      Points<Isa, 8, 11,  8, false, 3, 16, 32>,             // IQ1_M
      Points<Isa, 8,  8,  1, true,  4, 32, 64>,             // IQ2_XXS
      Points<Isa, 8,  9,  1, true,  4, 16, 64>,             // IQ2_XS
      Points<Isa, 8, 10,  1, false, 4, 16, 64>,             // IQ2_S
      Points<Isa, 4,  8,  1, true,  4, 32, 64>,             // IQ3_XXS
      Points<Isa, 4,  9,  1, false, 4, 32, 16>>(encoding);  // IQ3_S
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
