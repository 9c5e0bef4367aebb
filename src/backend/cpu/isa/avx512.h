#pragma once

#include "backend/cpu/isa/avx512_common.h"

namespace headrace::backend::cpu {
// NOLINTNEXTLINE(*-namespaces,cert-dcl59-cpp): see lanes.h.
namespace {

struct Avx512 : Avx512Common<Avx512> {
  static constexpr bool kNarrowSums = true;

  HEADRACE_INLINE static U add_products(U sums, U codes, U activations) {
    return words(_mm512_add_epi16(raw(sums), _mm512_maddubs_epi16(raw(codes), raw(activations))));
  }

  // With signed codes, into 32 bits.
  HEADRACE_INLINE static U add_signed_products(U sums, U codes, U activations) {
    const __m512i flipped = _mm512_mask_sub_epi8(raw(activations), _mm512_movepi8_mask(raw(codes)),
                                                 _mm512_setzero_si512(), raw(activations));
    return sums + add_halves(words(_mm512_maddubs_epi16(_mm512_abs_epi8(raw(codes)), flipped)), 1);
  }

  HEADRACE_INLINE static U scale_halves(U halves, std::int16_t factor) {
    return words(_mm512_mullo_epi16(raw(halves), _mm512_set1_epi16(factor)));
  }
};

}  // namespace

}  // namespace headrace::backend::cpu
