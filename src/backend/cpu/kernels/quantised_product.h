// Products with quantised weights. A few rows unpack the weights in registers, and more share an
// unpacked copy. Both go through the same BlockSums, so the choice cannot change a bit.
#pragma once

#include "backend/cpu/kernels/readers.h"

namespace headrace::backend::cpu {

// Each count of rows up to `PackedRows` gets code of its own.
template <class Isa, class Reader, int PackedRows>
class QuantisedProduct {
 public:
  static bool handles(const quant::Encoding& encoding) { return Reader::handles(encoding); }

  static void multiply(const Product& product) {
    for (int panel = 0; panel < product.weights.count; ++panel) {
      if (product.rows > kPackedRows) {
        run_unpacked(product, panel);
        continue;
      }
      if (panel + 1 == product.weights.count && product.next != nullptr) {
        for (int at = 0; at < kPrefetchBytes; at += 64) __builtin_prefetch(product.next + at, 0, 2);
      }
      if constexpr (kPackedRows > 0) run_packed<kPackedRows>(product, panel);
    }
  }

 private:
  using Sums = BlockSums<Isa, Reader::kSums>;

  static constexpr int kPackedRows = PackedRows < Isa::kPackedRows ? PackedRows : Isa::kPackedRows;
  // Unpacked blocks that fit in the first-level cache beside a tile's activations.
  static constexpr int kSliceBlocks = 32;

  template <int Rows>
  static void run_packed(const Product& product, int panel) {
    if constexpr (Rows > 1) {
      if (product.rows < Rows) return run_packed<Rows - 1>(product, panel);
    }
    run_rows<Rows>(product, panel);
  }

  // Apart, so that the compiler allots registers to this loop alone.
  template <int Rows>
  [[gnu::noinline]] static void run_rows(const Product& product, int panel) {
    typename Reader::Scratch scratch;
    Reader reader(product.weights, panel, scratch);
    Sums::template run_tile<Rows>(product, reader, panel, 0, 0, product.weights.columns / kBlock);
  }

  static void run_unpacked(const Product& product, int panel) {
    const Panels& weights = product.weights;
    const int blocks = weights.columns / kBlock;
    typename Sums::UnpackedBlock slice[kSliceBlocks];
    typename Reader::Scratch scratch;
    Reader reader(weights, panel, scratch);
    for (int first = 0; first < blocks; first += kSliceBlocks) {
      const int count = smaller<Isa>(kSliceBlocks, blocks - first);
      for (int b = 0; b < count; ++b) {
        reader.advance();
        slice[b].fill(reader);
      }
      const bool last = first + count == blocks && panel + 1 == weights.count;
      const std::byte* fetch = last && product.next != nullptr ? product.next : reader.rest();
      Sums::run_slice(product, {slice, panel, first, count, fetch,
                                fetch + weights.panel_bytes / blocks * count});
    }
  }
};

}  // namespace headrace::backend::cpu
