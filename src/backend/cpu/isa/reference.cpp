#include "backend/cpu/isa/reference.h"

#include "backend/cpu/kernels/table.h"

namespace headrace::backend::cpu {

constexpr Kernels kReferenceKernels = make_kernels<Reference>("reference", &kReferenceKvKernels);

}  // namespace headrace::backend::cpu
