// Products with F32, F16 or BF16 weights. Each output is one chain of fused multiply-adds over the
// columns in order, so the shape of a tile cannot change it.
//
// FP8 weights have such a chain p for each span, and y = fma(p, scale, y).
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/lanes.h"

namespace headrace::backend::cpu {

template <class Isa, quant::Scalar Type>
class PlainProduct {
 public:
  static bool handles(const quant::Encoding& encoding) {
    return kFp8 ? encoding.fp8 : encoding.bits == 0 && encoding.scalar == Type;
  }

  static void multiply(const Product& product) {
    const int tiles = (product.rows + Isa::kPlainTileRows - 1) / Isa::kPlainTileRows;
    const int group = tiles == 1 ? kMostPanels : Isa::kPlainTilePanels;
    for (int panel = 0; panel < product.weights.count; panel += group) {
      const int end = smaller<Isa>(panel + group, product.weights.count);
      // Tiles of even height, since a last tile of one row would take nearly as long as a full one.
      for (int tile = 0; tile < tiles; ++tile) {
        const int row = product.rows * tile / tiles;
        const int rows = product.rows * (tile + 1) / tiles - row;
        run_rows<Isa::kPlainTileRows>(product, panel, end, row, rows);
      }
    }
  }

 private:
  using F = Floats<Isa>;

  static constexpr bool kFp8 = Type == quant::Scalar::e4m3;
  static constexpr int kPairBytes = 2 * kLanes * quant::bytes_of(Type);
  static constexpr int kMostPanels = 4;
  static constexpr int kPrefetchBytes = 1024;

  HEADRACE_INLINE static F load_column(const std::byte* pair, int which) {
    if constexpr (Type == quant::Scalar::bf16) {
      const auto both = Words<Isa>::load(pair);
      return F::from_bits(which == 0 ? both << 16 : both & 0xffff0000U);
    } else if constexpr (Type == quant::Scalar::f16) {
      return F::load_f16(pair + which * kPairBytes / 2);
    } else if constexpr (kFp8) {
      return F::load_e4m3(pair + which * kPairBytes / 2);
    } else {
      return F::load(pair + which * kPairBytes / 2);
    }
  }

  template <int Rows>
  static void run_rows(const Product& product, int panel, int end, int row, int rows) {
    if constexpr (Rows > 1) {
      if (rows < Rows) return run_rows<Rows - 1>(product, panel, end, row, rows);
    }
    // With few rows, more panels supply the independent chains that hide the latency.
    constexpr int kSums = Isa::kPlainTileRows * Isa::kPlainTilePanels;
    constexpr int kPanels = Rows == 1 ? kMostPanels : (2 * Rows <= kSums ? 2 : 1);
    for (; panel + kPanels <= end; panel += kPanels) run_tile<kPanels, Rows>(product, panel, row);
    for (; panel < end; ++panel) run_tile<1, Rows>(product, panel, row);
  }

  template <int PanelCount, int Rows>
  [[gnu::noinline]] static void run_tile(const Product& product, int panel, int row) {
    const Panels& weights = product.weights;
    const std::size_t stride = weights.panel_bytes;
    const std::byte* span = weights.data + panel * stride;
    const int length = kFp8 ? weights.encoding.span : weights.columns;
    const int header = kFp8 ? span_layout(weights.encoding).words : 0;
    int first = 0;
    do {
      const float* inputs[Rows];
      F sums[Rows][PanelCount];
      HEADRACE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        inputs[r] = static_cast<const float*>(product.inputs[row + r]) + first;
        HEADRACE_UNROLL
        for (F& sum : sums[r]) sum = F::all(0);
      }
      add_columns(span + header, stride, inputs, length, sums);
      HEADRACE_UNROLL
      for (int p = 0; p < PanelCount; ++p) {
        const F scale =
            kFp8 ? F::load_scalars(weights.encoding.scalar, span + p * stride, 0) * F::all(256)
                 : F{};
        HEADRACE_UNROLL
        for (int r = 0; r < Rows; ++r) {
          float* const out = product.outputs[row + r] + (panel + p) * kLanes;
          (kFp8 ? fma(sums[r][p], scale, first == 0 ? F::all(0) : F::load(out)) : sums[r][p])
              .store(out);
        }
      }
      if constexpr (kFp8) span += header + length * kLanes;
      first += length;
    } while (kFp8 && first < weights.columns);
  }

  template <int PanelCount, int Rows>
  HEADRACE_INLINE static void add_columns(const std::byte* pair, std::size_t stride,
                                          const float* const (&inputs)[Rows],
                                          std::ptrdiff_t columns, F (&sums)[Rows][PanelCount]) {
    std::ptrdiff_t column = 0;
    for (; column + 2 <= columns; column += 2, pair += kPairBytes) {
      HEADRACE_UNROLL
      for (int p = 0; p < PanelCount; ++p) {
        HEADRACE_UNROLL
        for (int line = 0; line < kPairBytes; line += 64) {
          __builtin_prefetch(pair + p * stride + kPrefetchBytes + line);
        }
      }
      add_column(pair, stride, 0, inputs, column, sums);
      add_column(pair, stride, 1, inputs, column + 1, sums);
    }
    if (!kFp8 && column < columns) add_column(pair, stride, 0, inputs, column, sums);
  }

  template <int PanelCount, int Rows>
  HEADRACE_INLINE static void add_column(const std::byte* pair, std::size_t stride, int which,
                                         const float* const (&inputs)[Rows], std::ptrdiff_t column,
                                         F (&sums)[Rows][PanelCount]) {
    HEADRACE_UNROLL
    for (int p = 0; p < PanelCount; ++p) {
      const F weights = load_column(pair + p * stride, which);
      HEADRACE_UNROLL
      for (int r = 0; r < Rows; ++r)
        sums[r][p] = fma(weights, F::all(inputs[r][column]), sums[r][p]);
    }
  }
};

}  // namespace headrace::backend::cpu
