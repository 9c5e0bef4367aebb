#pragma once

#include <algorithm>
#include <vector>

#include "backend/cpu/kernels.h"

namespace headrace::backend::cpu {

// The AVX-512 kernels, built on the stand-in for their instructions.
extern const Kernels kEmulatedAvx512Kernels;
extern const Kernels kEmulatedAvx512VnniKernels;

// Every instruction set: natively where this CPU has it, and otherwise emulated.
inline std::vector<const Kernels*> all_kernels() {
  std::vector<const Kernels*> found = available_kernels();
#ifdef __x86_64__
  const auto has = [&](const Kernels& kernels) { return std::ranges::count(found, &kernels) > 0; };
  if (has(kAvx2Kernels) && !has(kAvx512Kernels)) found.push_back(&kEmulatedAvx512Kernels);
  if (has(kAvx2Kernels) && !has(kAvx512VnniKernels)) found.push_back(&kEmulatedAvx512VnniKernels);
#endif
  return found;
}

}  // namespace headrace::backend::cpu
