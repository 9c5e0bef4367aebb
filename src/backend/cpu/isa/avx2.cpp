#include "backend/cpu/isa/avx2.h"

#include "backend/cpu/kernels/table.h"

namespace headrace::backend::cpu {

constexpr Kernels kAvx2Kernels = make_kernels<Avx2>("avx2", &kAvx2KvKernels);

}  // namespace headrace::backend::cpu
