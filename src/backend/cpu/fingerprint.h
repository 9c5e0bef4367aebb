// What the prefix cache's files are keyed by. Whatever can move a bit of a KV page or of a saved
// state must enter here; whatever cannot, such as the number of threads, must not.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "backend/backend.h"
#include "base/hash.h"

namespace headrace::backend::cpu {

class WeightDigest {
 public:
  // In the order of their declaration. A matrix's values follow as pieces.
  void declare(const quant::EncodedMatrix& matrix);
  void declare(std::span<const float> values) { declared_.add(values); }

  // From any thread and in any order, while the piece is still in the CPU's cache.
  void add_piece(std::uint64_t offset, std::span<const std::byte> packed);

  Digest digest() const;

 private:
  Hasher declared_;
  std::array<std::atomic<std::uint64_t>, 2> sum_{};  // Of the pieces' digests.
};

std::string fingerprint_of(const checkpoint::Architecture& architecture, const KvTypes& kv,
                           const Footprint& footprint, const WeightDigest& weights);

}  // namespace headrace::backend::cpu
