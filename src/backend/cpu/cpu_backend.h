#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"

namespace headrace::backend::cpu {

// Rises whenever a change moves any bit of a result, so that no stored state is reused across it.
inline constexpr int kArithmeticVersion = 1;

std::unique_ptr<Backend> make_backend(const checkpoint::Architecture& architecture,
                                      const Capacity& capacity, const Kernels& kernels,
                                      int threads);

}  // namespace headrace::backend::cpu
