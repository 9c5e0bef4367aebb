#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cpu/kernels.h"
#include "base/thread_pool.h"

namespace headrace::backend::cpu {

// Rises whenever a change moves any bit of a result, so that no stored state is reused across it.
inline constexpr int kArithmeticVersion = 1;

// Backends that one thread drives may share a pool.
std::unique_ptr<Backend> make_backend(const checkpoint::Architecture& architecture,
                                      const Capacity& capacity, const Kernels& kernels,
                                      std::shared_ptr<ThreadPool> pool);

inline std::unique_ptr<Backend> make_backend(const checkpoint::Architecture& architecture,
                                             const Capacity& capacity, const Kernels& kernels,
                                             int threads) {
  return make_backend(architecture, capacity, kernels, std::make_shared<ThreadPool>(threads));
}

}  // namespace headrace::backend::cpu
