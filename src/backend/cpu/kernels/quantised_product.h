// Products with quantised weights. For each block of 32 columns, in order,
//
//   p = float(sum of (q - zero) * a) * scale     for groups of 16, the second is added by an FMA
//   p = fma(bias, float(sum of a), p)            if affine
//   y = fma(p, activation scale, y)
//
// The integer sums are exact, so any instructions may form them. The float operations belong to one
// output alone, so neither the tile nor the other rows can change them.
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/lanes.h"

namespace headrace::backend::cpu {

// How far ahead of their use weights are fetched.
inline constexpr int kPrefetchBytes = 1536;

// Reads a packed panel, block by block.
template <class Isa, int Bits, bool Affine, int Subgroup>
class PackedReader {
 public:
  using F = Floats<Isa>;
  using W = Words<Isa>;

  HEADRACE_INLINE PackedReader(const Panels& weights, int panel)
      : scalar_(weights.encoding.scalar),
        span_blocks_(weights.encoding.span / kBlock),
        layout_(span_layout(weights.encoding)),
        words_(weights.data + panel * weights.panel_bytes - kBlockBytes) {}

  // Moves to the next block; at first, to the first.
  HEADRACE_INLINE void advance() {
    words_ += kBlockBytes;
    steps_ += kStepBytes;
    if (--blocks_left_ == 0) {
      span_scale_ = load_scalars(words_);
      if constexpr (Affine) span_bias_ = load_scalars(words_ + layout_.biases);
      steps_ = words_ + layout_.scale_steps;
      words_ += layout_.words;
      blocks_left_ = span_blocks_;
    }
    // One line more than the block's words, to cover the spans' headers.
    HEADRACE_UNROLL
    for (int line = 0; line <= Bits; ++line)
      __builtin_prefetch(words_ + kPrefetchBytes + 64 * line, 0, 2);
  }

  // Where the blocks after this one start.
  HEADRACE_INLINE const std::byte* rest() const { return words_ + kBlockBytes; }

  HEADRACE_INLINE W codes(int quad) const {
    W whole = W::all(0);
    HEADRACE_UNROLL
    for (const BitPiece& piece : kPlan.pieces[quad]) {
      if (piece.width == 0) continue;
      const W word = W::load(words_ + piece.word * kWordBytes);
      const W moved = piece.from >= piece.to ? word >> (piece.from - piece.to)
                                             : word << (piece.to - piece.from);
      whole = whole | (moved & byte_mask(piece.width, piece.to));
    }
    return whole;
  }

  HEADRACE_INLINE F scale(int group) const { return stepped(span_scale_, group * kLanes); }
  HEADRACE_INLINE F bias() const {
    return stepped(span_bias_, layout_.bias_steps - layout_.scale_steps);
  }

 private:
  static constexpr BitPlan kPlan = bit_plan(Bits);
  static constexpr int kBlockBytes = Bits * kWordBytes;
  static constexpr int kStepBytes = Subgroup == 0 ? 0 : kLanes * kBlock / Subgroup;

  HEADRACE_INLINE F load_scalars(const std::byte* from) const {
    // Only formats with F16 scales have subgroups.
    if (Subgroup != 0 || scalar_ == quant::Scalar::f16) return F::load_f16(from);
    return scalar_ == quant::Scalar::bf16 ? F::from_bits(W::load_u16(from) << 16) : F::load(from);
  }

  HEADRACE_INLINE F stepped(F value, int offset) const {
    if constexpr (Subgroup == 0) return value;
    return value * F::from_signed(W::load_i8(steps_ + offset));
  }

  F span_scale_{};
  F span_bias_{};
  quant::Scalar scalar_;
  int span_blocks_;
  int blocks_left_ = 1;
  SpanLayout layout_;
  const std::byte* words_;
  const std::byte* steps_ = words_;
};

template <class Isa, int Bits, bool Affine, int Subgroup>
class QuantisedProduct {
 public:
  static bool handles(const quant::Encoding& encoding) {
    return encoding.bits == Bits && encoding.affine == Affine && encoding.subgroup == Subgroup &&
           (Subgroup == 0 || encoding.scalar == quant::Scalar::f16);
  }

  static void multiply(const Product& product) {
    for (int panel = 0; panel < product.weights.count; ++panel) {
      if (product.rows > kPackedRows) {
        run_unpacked(product, panel);
        continue;
      }
      if (panel + 1 == product.weights.count && product.next != nullptr) {
        for (int at = 0; at < kPrefetchBytes; at += 64) __builtin_prefetch(product.next + at, 0, 2);
      }
      run_packed<kPackedRows>(product, panel);
    }
  }

 private:
  using F = Floats<Isa>;
  using W = Words<Isa>;
  using Packed = PackedReader<Isa, Bits, Affine, Subgroup>;

  static_assert(!Affine || Subgroup != 16, "the blocks have no float sum for each half");
  static constexpr int kGroups = Subgroup == 16 ? 2 : 1;
  static constexpr int kGroupQuads = kQuads / kGroups;
  static constexpr int kZero = Affine ? 0 : 1 << (Bits - 1);

  // Up to this many rows unpack the weights in registers. More rows share an unpacked copy.
  static constexpr int kPackedRows = 6;
  // Unpacked blocks that fit in the first-level cache beside a tile's activations.
  static constexpr int kSliceBlocks = 32;
  // For each block of a tile, so that about a dozen rows fetch all of the next slice.
  static constexpr int kFetchLines = (Isa::kQuantisedTileRows + 1) / 2;

  // Without a four-way dot product, bytes are multiplied in pairs and summed in 16 bits. Those sums
  // may wrap on the way as long as the true total fits, which bounds the quads in one run. A pair
  // itself must not saturate, so 8-bit codes are made signed and lend their sign to the activation.
  static constexpr bool kSignedCodes = Isa::kNarrowSums && Bits == 8;
  static constexpr int kRunQuads = [] {
    const int largest = 2 * 127 * (Affine ? (1 << Bits) - 1 : kZero);
    int quads = kGroupQuads;
    while (Isa::kNarrowSums && !kSignedCodes && quads * largest > 32767) quads /= 2;
    return quads;
  }();
  static_assert(Affine || kRunQuads == kGroupQuads, "the zero point is taken off once a group");

  struct alignas(64) UnpackedBlock {
    std::uint32_t codes[kQuads][kLanes];
    float floats[kGroups + (Affine ? 1 : 0)][kLanes];
  };

  // Reads unpacked blocks, and meanwhile fetches the packed ones that come next.
  struct Unpacked {
    const UnpackedBlock* next_block;
    const std::byte* fetch;
    const std::byte* fetch_end;

    HEADRACE_INLINE void advance() {
      ++next_block;
      if (fetch < fetch_end) {
        HEADRACE_UNROLL
        for (int line = 0; line < kFetchLines; ++line, fetch += 64) __builtin_prefetch(fetch, 0, 2);
      }
    }
    HEADRACE_INLINE W codes(int quad) const { return W::load(next_block[-1].codes[quad]); }
    HEADRACE_INLINE F scale(int group) const { return F::load(next_block[-1].floats[group]); }
    HEADRACE_INLINE F bias() const { return F::load(next_block[-1].floats[kGroups]); }
  };

  template <int Rows>
  static void run_packed(const Product& product, int panel) {
    if constexpr (Rows > 1) {
      if (product.rows < Rows) return run_packed<Rows - 1>(product, panel);
    }
    Packed reader(product.weights, panel);
    run_tile<Rows>(product, reader, panel, 0, 0, product.weights.columns / kBlock);
  }

  static void run_unpacked(const Product& product, int panel) {
    const Panels& weights = product.weights;
    const int blocks = weights.columns / kBlock;
    const int tiles = (product.rows + Isa::kQuantisedTileRows - 1) / Isa::kQuantisedTileRows;
    UnpackedBlock slice[kSliceBlocks];
    Packed packed(weights, panel);
    for (int first = 0; first < blocks; first += kSliceBlocks) {
      const int count = smaller<Isa>(kSliceBlocks, blocks - first);
      for (int b = 0; b < count; ++b) {
        packed.advance();
        HEADRACE_UNROLL
        for (int quad = 0; quad < kQuads; ++quad) packed.codes(quad).store(slice[b].codes[quad]);
        HEADRACE_UNROLL
        for (int group = 0; group < kGroups; ++group)
          packed.scale(group).store(slice[b].floats[group]);
        if constexpr (Affine) packed.bias().store(slice[b].floats[kGroups]);
      }
      const bool last = first + count == blocks && panel + 1 == weights.count;
      const std::byte* fetch = last && product.next != nullptr ? product.next : packed.rest();
      Unpacked reader{slice, fetch, fetch + weights.panel_bytes / blocks * count};
      for (int tile = 0; tile < tiles; ++tile) {
        const int row = product.rows * tile / tiles;
        const int rows = product.rows * (tile + 1) / tiles - row;
        reader.next_block = slice;
        run_unpacked_tile<Isa::kQuantisedTileRows>(product, reader, panel, row, rows, first, count);
      }
    }
  }

  template <int Rows>
  static void run_unpacked_tile(const Product& product, Unpacked& shared, int panel, int row,
                                int rows, int first, int count) {
    // Tiles are of even height, so none is below half the greatest.
    if constexpr (Rows > (Isa::kQuantisedTileRows + 1) / 2) {
      if (rows < Rows) {
        return run_unpacked_tile<Rows - 1>(product, shared, panel, row, rows, first, count);
      }
    }
    Unpacked reader = shared;
    run_tile<Rows>(product, reader, panel, row, first, count);
    shared.fetch = reader.fetch;
  }

  template <int Rows, class Reader>
  HEADRACE_INLINE static void run_tile(const Product& product, Reader& reader, int panel, int row,
                                       int first, int count) {
    const ActivationBlock* inputs[Rows];
    F sums[Rows];
    HEADRACE_UNROLL
    for (int r = 0; r < Rows; ++r) {
      inputs[r] = static_cast<const ActivationBlock*>(product.inputs[row + r]) + first;
      sums[r] = first == 0 ? F::all(0) : F::load(product.outputs[row + r] + panel * kLanes);
    }
    for (; count > 0; --count) {
      reader.advance();
      add_block(reader, inputs, sums);
      HEADRACE_UNROLL
      for (const ActivationBlock*& input : inputs) ++input;
    }
    HEADRACE_UNROLL
    for (int r = 0; r < Rows; ++r) sums[r].store(product.outputs[row + r] + panel * kLanes);
  }

  template <int Rows, class Reader>
  HEADRACE_INLINE static void add_block(const Reader& reader,
                                        const ActivationBlock* const (&inputs)[Rows],
                                        F (&sums)[Rows]) {
    F scaled[Rows];
    HEADRACE_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      W dots[Rows];
      dot_group(reader, group, inputs, dots);
      const F scale = reader.scale(group);
      HEADRACE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const F dot = F::from_signed(dots[r]);
        scaled[r] = group == 0 ? dot * scale : fma(dot, scale, scaled[r]);
        if (group + 1 < kGroups) continue;
        if constexpr (Affine) scaled[r] = fma(reader.bias(), F::all(inputs[r]->sum), scaled[r]);
        sums[r] = fma(scaled[r], F::all(inputs[r]->scale), sums[r]);
      }
    }
  }

  // The exact sum of (q - zero) * a over one group, for each row.
  template <int Rows, class Reader>
  HEADRACE_INLINE static void dot_group(const Reader& reader, int group,
                                        const ActivationBlock* const (&inputs)[Rows],
                                        W (&dots)[Rows]) {
    HEADRACE_UNROLL
    for (int run = 0; run < kGroupQuads; run += kRunQuads) {
      W partial[Rows];
      HEADRACE_UNROLL
      for (int r = 0; r < Rows; ++r)
        partial[r] = start(inputs[r]->zero_terms[kGroups == 1 ? 2 : group]);
      HEADRACE_UNROLL
      for (int step = 0; step < kRunQuads; ++step) {
        const int quad = group * kGroupQuads + run + step;
        const W codes = reader.codes(quad);
        HEADRACE_UNROLL
        for (int r = 0; r < Rows; ++r) {
          partial[r] = add_products(partial[r], codes, W::broadcast(inputs[r]->codes + 4 * quad));
        }
      }
      HEADRACE_UNROLL
      for (int r = 0; r < Rows; ++r)
        dots[r] = run == 0 ? widen(partial[r]) : dots[r] + widen(partial[r]);
    }
  }

  // What a sum starts from, so that it ends with the zero point taken off.
  HEADRACE_INLINE static W start(const std::int16_t* zero_terms) {
    constexpr int kStoredZero = kGroups == 1 ? kWholeZero : kHalfZero;
    static_assert(kZero % kStoredZero == 0);
    constexpr int kFactor = (kZero - (kSignedCodes ? 128 : 0)) / kStoredZero;
    [[maybe_unused]] const W sums = W::broadcast(zero_terms);
    if constexpr (kFactor == 0) {
      return W::all(0);
    } else if constexpr (Isa::kNarrowSums && !kSignedCodes) {
      HEADRACE_LANEWISE(W, Isa::scale_halves(sums.r[i], kFactor));
    } else {
      HEADRACE_LANEWISE(W, Isa::add_halves(sums.r[i], kFactor));
    }
  }

  HEADRACE_INLINE static W add_products(W sums, W codes, W activations) {
    if constexpr (kSignedCodes) {
      HEADRACE_LANEWISE(
          W, Isa::add_signed_products(sums.r[i], codes.r[i] ^ 0x80808080U, activations.r[i]));
    } else {
      HEADRACE_LANEWISE(W, Isa::add_products(sums.r[i], codes.r[i], activations.r[i]));
    }
  }

  HEADRACE_INLINE static W widen(W sums) {
    if constexpr (Isa::kNarrowSums && !kSignedCodes) {
      HEADRACE_LANEWISE(W, Isa::add_halves(sums.r[i], 1));
    } else {
      return sums;
    }
  }
};

}  // namespace headrace::backend::cpu
