#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"

namespace headrace::backend::cpu {

std::unique_ptr<Backend> make_backend(const checkpoint::Architecture& architecture,
                                      const Capacity& capacity, const Kernels& kernels,
                                      int threads);

}  // namespace headrace::backend::cpu
