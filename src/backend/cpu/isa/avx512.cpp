#include "backend/cpu/isa/avx512.h"

#include "backend/cpu/kernels/table.h"

namespace headrace::backend::cpu {

constexpr Kernels kAvx512Kernels = make_kernels<Avx512>("avx512", &kAvx512KvKernels);

}  // namespace headrace::backend::cpu
