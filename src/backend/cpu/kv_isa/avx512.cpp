#include "backend/cpu/isa/avx512.h"

#include "backend/cpu/kernels.h"
#include "backend/cpu/kv_products.h"

namespace headrace::backend::cpu {
namespace {

struct KvAvx512 : Avx512 {
  using H = std::int16_t __attribute__((vector_size(sizeof(U))));

  HEADRACE_INLINE static U add_pair_products(U sums, U a, U b) {
    return sums + words(_mm512_madd_epi16(raw(a), raw(b)));
  }
};

}  // namespace

constexpr KvKernels kAvx512KvKernels = KvProducts<KvAvx512>::kernels();

}  // namespace headrace::backend::cpu
