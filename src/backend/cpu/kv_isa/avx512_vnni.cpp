#include "backend/cpu/isa/avx512_vnni.h"

#include "backend/cpu/kernels.h"
#include "backend/cpu/kv_products.h"

namespace headrace::backend::cpu {
namespace {

struct KvAvx512Vnni : Avx512Vnni {
  using H = std::int16_t __attribute__((vector_size(sizeof(U))));

  HEADRACE_INLINE static U add_pair_products(U sums, U a, U b) {
    return words(_mm512_dpwssd_epi32(raw(sums), raw(a), raw(b)));
  }
};

}  // namespace

constexpr KvKernels kAvx512VnniKvKernels = KvProducts<KvAvx512Vnni>::kernels();

}  // namespace headrace::backend::cpu
