#pragma once

#include <cstddef>
#include <span>

#include "base/thread_pool.h"

namespace headrace::backend::cpu {

// The best speed, in bytes a second, at which the pool's threads pull `memory` into their caches.
double read_bandwidth(std::span<const std::byte> memory, ThreadPool& pool);

}  // namespace headrace::backend::cpu
