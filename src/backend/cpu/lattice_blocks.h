// Packs a lattice's blocks as LatticeLayout describes them.
#pragma once

#include <cstddef>
#include <span>

#include "backend/cpu/layout.h"

namespace headrace::backend::cpu {

class LatticeBlocks {
 public:
  explicit LatticeBlocks(const quant::Encoding& encoding)
      : lattice_(*encoding.lattice),
        groups_(kBlock / encoding.subgroup),
        layout_(lattice_layout(lattice_, encoding.subgroup)) {}

  // Packs each row's block that starts at `column`.
  void pack(std::span<const quant::RowParts, kLanes> rows, int column, std::byte* words,
            std::byte* rest_bytes) const;

  // Gives one lane's points, flags and steps.
  void unpack(const std::byte* words, const std::byte* rest_bytes, int lane,
              const quant::RowParts& out) const;

 private:
  quant::Lattice lattice_;
  int groups_;
  LatticeLayout layout_;
};

}  // namespace headrace::backend::cpu
