#include "backend/cpu/isa/avx512_vnni.h"

#include "backend/cpu/kernels/table.h"

namespace headrace::backend::cpu {

constexpr Kernels kAvx512VnniKernels =
    make_kernels<Avx512Vnni>("avx512-vnni", &kAvx512VnniKvKernels);

}  // namespace headrace::backend::cpu
