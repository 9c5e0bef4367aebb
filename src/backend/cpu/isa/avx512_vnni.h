#pragma once

#include "backend/cpu/isa/avx512_common.h"

namespace headrace::backend::cpu {
// NOLINTNEXTLINE(*-namespaces,cert-dcl59-cpp): see lanes.h.
namespace {

struct Avx512Vnni : Avx512Common<Avx512Vnni> {
  static constexpr bool kNarrowSums = false;

  HEADRACE_INLINE static U add_products(U sums, U codes, U activations) {
    return words(_mm512_dpbusd_epi32(raw(sums), raw(codes), raw(activations)));
  }
};

}  // namespace

}  // namespace headrace::backend::cpu
