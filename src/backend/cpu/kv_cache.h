// Keys and values in pages. This class alone knows how they are encoded: attention asks for them as
// panels and multiplies them like any weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backend/cpu/context.h"
#include "base/memory.h"

namespace headrace::backend::cpu {

class KvCache {
 public:
  // One head's share of one page.
  struct Place {
    int page;
    int layer;
    int head;
  };

  static constexpr quant::Encoding kEncoding{.scalar = quant::Scalar::f16};

  explicit KvCache(const Context& context);

  std::uint64_t page_bytes() const { return 2 * half_bytes_ * layers_ * heads_; }
  void allocate(int pages);
  std::span<std::byte> page(int index) const {
    return {memory_.data() + index * page_bytes(), page_bytes()};
  }

  void store(const Place& place, int slot, const float* key, const float* value) const;

  // [tokens, head size], and [head size, tokens].
  Panels keys(const Place& place, int tokens) const;
  Panels values(const Place& place, int tokens) const;

 private:
  std::byte* start(const Place& place) const;

  const Kernels& kernels_;
  int layers_;
  int heads_;
  int head_size_;
  std::size_t half_bytes_;  // Of a Place's keys, or of its values.
  Pages memory_;
};

}  // namespace headrace::backend::cpu
