#include "backend/cpu/isa/reference.h"

#include "backend/cpu/kernels.h"
#include "backend/cpu/kv_products.h"

namespace headrace::backend::cpu {
namespace {

struct KvReference : Reference {
  using H = std::int16_t __attribute__((vector_size(sizeof(U))));

  // Adds the two products of signed 16-bit halves in each lane.
  [[gnu::noinline]] static U add_pair_products(U sums, U a, U b) {
    const auto upper = [](U x) { return __builtin_bit_cast(I, x) >> 16; };
    return sums + __builtin_bit_cast(U, upper(a) * upper(b) + upper(a << 16) * upper(b << 16));
  }
};

}  // namespace

constexpr KvKernels kReferenceKvKernels = KvProducts<KvReference>::kernels();

}  // namespace headrace::backend::cpu
