#include "backend/cpu/isa/avx2.h"

#include "backend/cpu/kernels.h"
#include "backend/cpu/kv_products.h"

namespace headrace::backend::cpu {
namespace {

struct KvAvx2 : Avx2 {
  using H = std::int16_t __attribute__((vector_size(sizeof(U))));

  HEADRACE_INLINE static U add_pair_products(U sums, U a, U b) {
    return sums + words(_mm256_madd_epi16(raw(a), raw(b)));
  }
};

}  // namespace

constexpr KvKernels kAvx2KvKernels = KvProducts<KvAvx2>::kernels();

}  // namespace headrace::backend::cpu
