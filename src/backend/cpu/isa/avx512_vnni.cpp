#include "backend/cpu/isa/avx512.h"
#include "backend/cpu/kernels/table.h"

namespace headrace::backend::cpu {
namespace {

struct Avx512Vnni : Avx512Common<Avx512Vnni> {
  static constexpr bool kNarrowSums = false;

  HEADRACE_INLINE static U add_products(U sums, U codes, U activations) {
    return words(_mm512_dpbusd_epi32(raw(sums), raw(codes), raw(activations)));
  }
};

}  // namespace

constexpr Kernels kAvx512VnniKernels = make_kernels<Avx512Vnni>("avx512-vnni");

}  // namespace headrace::backend::cpu
