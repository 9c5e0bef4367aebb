#pragma once

#include <cstdint>

namespace headrace::engine {

// The prefix cache's memory, in bytes.
struct CacheBudget {
  std::uint64_t ram = 0;      // All that it keeps in RAM, with the idle KV pages that lie there.
  std::uint64_t host = 0;     // The part of that outside the KV pool: snapshots and copied pages.
  std::uint64_t transit = 0;  // Besides: snapshots being made, and entries on their way to disk.
};

}  // namespace headrace::engine
