// The kernels of kv_kernels.h. Queries and softmax weights are rounded to 16-bit integers, which
// multiply twice as fast as floats. The sums are exact, so neither the instructions, the tile nor
// the other rows can change them, and a slot of weight 0 adds nothing whatever it holds.
//
// A slice of codes is unpacked once into the first-level cache, and all rows then share it. So one
// tile serves every type.
#pragma once

#include "backend/cpu/kernels/lanes.h"
#include "backend/cpu/kv_kernels.h"
#include "backend/cpu/kv_rotation.h"
#include "checkpoint/config.h"

namespace headrace::backend::cpu {

template <class Isa>
class KvProducts {
 public:
  static constexpr KvKernels kernels() {
    return {KvRotation<Isa>::rotate, KvRotation<Isa>::rotate_back, narrow_query, score, weigh};
  }

 private:
  using F = Floats<Isa>;
  using W = Words<Isa>;

  static constexpr int kWeightPeak = 32767;
  static constexpr int kQueryPeak = 16383;
  static_assert(std::int64_t{kWeightPeak} * 127 * kPageTokens <= INT32_MAX);
  static_assert(std::int64_t{kQueryPeak} * 127 * checkpoint::kMaxHeadSize <= INT32_MAX);

  static constexpr int kTileRows = Isa::kPlainTileRows;
  static constexpr int kTilePanels = Isa::kPlainTilePanels;
  static_assert(kBlock % (kTilePanels * kLanes) == 0, "a tile may not span two groups of values");
  // Short panels are unpacked several at a time, to about this many blocks.
  static constexpr int kSliceBlocks = 8;
  static constexpr int kMostSliceBlocks = kTilePanels * checkpoint::kMaxHeadSize / kBlock;
  static constexpr int kFetchAhead = 4096;

  // A narrowed row is this, and then its pairs.
  struct Steps {
    float step;  // What 1 stands for.
    float inverse;
  };
  static constexpr int kPairsOffset = kWordBytes;

  struct alignas(kWordBytes) Unpacked {
    std::uint32_t pairs[kLanes][kLanes];
  };

  // Some panels of a product.
  struct Run {
    int first_panel;
    int end_panel;
    int stored_blocks;  // Of a panel.
    int blocks;         // Those that count.
    int group_blocks;   // Those that share a scale.
    const std::byte* scales;
    const void* const* inputs;
  };

  // Unpacked panels, and the packed ones to fetch while they are multiplied.
  struct Slice {
    const Unpacked* blocks;
    int first_panel;
    int end_panel;
    const std::byte* fetch;
    const std::byte* fetch_end;
    int fetch_lines;  // For each block of a tile.
  };

  static void narrow_query(const float* query, int width, void* out) {
    find_steps(query, nullptr, width, kQueryPeak, out);
    narrow(query, nullptr, width, out);
  }

  static void score(const KvLayout& keys, const KvProduct& product) {
    const int blocks = keys.width / kBlock;
    const int tiles = (product.end + kTilePanels * kLanes - 1) / (kTilePanels * kLanes);
    multiply(keys, product,
             {.first_panel = 0,
              .end_panel = tiles * kTilePanels,
              .stored_blocks = blocks,
              .blocks = blocks,
              .group_blocks = blocks / keys.groups,
              .scales = product.data,
              .inputs = product.inputs});
  }

  // The values' scales vary along the sum, so they go into the weights, for each group in turn.
  static void weigh(const KvLayout& values, const KvProduct& product) {
    const int blocks = (product.end + kBlock - 1) / kBlock;
    const int tokens = blocks * kBlock;
    alignas(kWordBytes) float scales[kPageTokens];
    load_scales(product, 0, values.groups, tokens, scales);
    for (int row = 0; row < product.rows; ++row) {
      find_steps(static_cast<const float*>(product.inputs[row]), scales, tokens, kWeightPeak,
                 product.scratch[row]);
    }
    const int panels = values.width / kLanes / values.groups;
    for (int group = 0; group < values.groups; ++group) {
      if (values.groups > 1) load_scales(product, group, group + 1, tokens, scales);
      for (int row = 0; row < product.rows; ++row) {
        narrow(static_cast<const float*>(product.inputs[row]), scales, tokens,
               product.scratch[row]);
      }
      multiply(values, product,
               {.first_panel = group * panels,
                .end_panel = (group + 1) * panels,
                .stored_blocks = kPageTokens / kBlock,
                .blocks = blocks,
                .group_blocks = blocks,
                .scales = nullptr,
                .inputs = product.scratch});
    }
  }

  // By their bits, so that a NaN is the largest and does not vanish into the integers.
  HEADRACE_INLINE static W larger(W a, W b) {
    HEADRACE_LANEWISE(W, a.r[i] > b.r[i] ? a.r[i] : b.r[i]);
  }

  // One group's scales, or the largest in size among several groups'. It is 0 for a slot that may
  // hold no token, since stale bytes can spell a NaN.
  static void load_scales(const KvProduct& product, int first_group, int end_group, int tokens,
                          float* out) {
    for (int token = 0; token < tokens; token += kLanes) {
      F scales = load_scales(product.data, first_group, token);
      for (int group = first_group + 1; group < end_group; ++group) {
        const F other = load_scales(product.data, group, token);
        scales = F::from_bits(larger(scales.abs().bits(), other.abs().bits()));
      }
      scales.store(out + token);
    }
    for (int token = 0; token < product.first; ++token) out[token] = 0;
    for (int token = product.end; token < tokens; ++token) out[token] = 0;
  }

  HEADRACE_INLINE static F load_scales(const std::byte* scales, int group, int token) {
    return F::load_f16(scales + 2 * (group * kPageTokens + token));
  }

  // Null scales are 1.
  HEADRACE_INLINE static void find_steps(const float* x, const float* scales, int size, int most,
                                         void* out) {
    W peaks = W::all(0);
    for (int i = 0; i < size; i += kLanes) {
      const F value = scales == nullptr ? F::load(x + i) : F::load(x + i) * F::load(scales + i);
      peaks = larger(peaks, value.abs().bits());
    }
    const auto max = [](auto a, auto b) { return a > b ? a : b; };
    const auto four = fold_to_four<FourInts>(peaks, max);
    const auto peak = __builtin_bit_cast(float, max(max(four[0], four[1]), max(four[2], four[3])));
    const auto top = static_cast<float>(most);
    store_register(Steps{peak / top, peak > 0x1p-100F ? top / peak : 0}, out, 0);
  }

  HEADRACE_INLINE static void narrow(const float* x, const float* scales, int size, void* out) {
    const F inverse = F::all(load_register<Steps>(out, 0).inverse);
    // Adding this leaves a whole number, ties to even, in the mantissa's low bits.
    const F rounder = F::all(0x1.8p23F);
    for (int first = 0; first < size; first += kBlock) {
      W halves[2];
      HEADRACE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int i = first + half * kLanes;
        const F scale = scales == nullptr ? F::all(1) : F::load(scales + i);
        halves[half] = fma(F::load(x + i) * inverse, scale, rounder).bits();
      }
      ((halves[0] & 0xffffU) | halves[1] << 16)
          .store(static_cast<std::byte*>(out) + kPairsOffset + 2 * first);
    }
  }

  static void multiply(const KvLayout& layout, const KvProduct& product, const Run& run) {
    Unpacked unpacked[kMostSliceBlocks];
    const int panel_bytes = run.stored_blocks * layout.bits * kWordBytes;
    const int tile_blocks = kTilePanels * run.stored_blocks;
    const int panels = kTilePanels * (tile_blocks < kSliceBlocks ? kSliceBlocks / tile_blocks : 1);
    const int tiles = (product.rows + kTileRows - 1) / kTileRows;
    const int fetch_lines = (kTilePanels * layout.bits + tiles - 1) / tiles;
    const auto unpack = layout.bits == 8   ? unpack_blocks<8>
                        : layout.bits == 4 ? unpack_blocks<4>
                                           : unpack_blocks<3>;
    for (int first = run.first_panel; first < run.end_panel; first += panels) {
      const int count = smaller<Isa>(panels, run.end_panel - first);
      const int offset = layout.scale_bytes + first * panel_bytes;
      for (int p = 0; p < count; ++p) {
        unpack(product.data + offset + p * panel_bytes, run.blocks, layout.levels,
               unpacked + p * run.blocks);
      }
      Slice slice{unpacked, first, first + count, nullptr, nullptr, fetch_lines};
      const int ahead = offset + kFetchAhead;
      if (ahead < layout.bytes || product.next != nullptr) {
        slice.fetch =
            ahead < layout.bytes ? product.data + ahead : product.next + (ahead - layout.bytes);
        slice.fetch_end = slice.fetch + count * panel_bytes;
      }
      for (int tile = 0, row = 0; tile < tiles; ++tile) {
        const int rows = (product.rows - row) / (tiles - tile);
        run_rows<kTileRows>(run, slice, rows, run.inputs + row, product.outputs + row);
        row += rows;
      }
    }
  }

  template <int Bits>
  static void unpack_blocks(const std::byte* __restrict words, int blocks,
                            const std::int8_t* levels, Unpacked* __restrict out) {
    const auto table = load_register<SixteenBytes>(levels, 0);
    for (; blocks > 0; --blocks, words += Bits * kWordBytes, ++out) {
      HEADRACE_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        const W bytes = Bits == 8 ? W::load(words + quad * kWordBytes)
                                  : load_codes<Bits>(words, quad).look_up(table);
        high_bytes(bytes << 8).store(out->pairs[2 * quad]);
        high_bytes(bytes).store(out->pairs[2 * quad + 1]);
      }
    }
  }

  template <int Bits>
  static constexpr BitPlan kPlan = bit_plan(Bits);

  template <int Bits>
  HEADRACE_INLINE static W load_codes(const std::byte* words, int quad) {
    W codes = W::all(0);
    HEADRACE_UNROLL
    for (const BitPiece& piece : kPlan<Bits>.pieces[quad]) {
      if (piece.width == 0) continue;
      const W word = W::load(words + piece.word * kWordBytes);
      codes = codes | (word >> (piece.from - piece.to) & byte_mask(piece.width, piece.to));
    }
    return codes;
  }

  // The upper byte of each 16-bit half, with its sign.
  HEADRACE_INLINE static W high_bytes(W words) {
    HEADRACE_LANEWISE(W, __builtin_bit_cast(typename Isa::U,
                                            __builtin_bit_cast(typename Isa::H, words.r[i]) >> 8));
  }

  HEADRACE_INLINE static W add_pairs(W sums, W a, W b) {
    HEADRACE_LANEWISE(W, Isa::add_pair_products(sums.r[i], a.r[i], b.r[i]));
  }

  template <int Rows>
  static void run_rows(const Run& run, Slice& slice, int rows, const void* const* inputs,
                       float* const* outputs) {
    if constexpr (Rows > 1) {
      if (rows < Rows) return run_rows<Rows - 1>(run, slice, rows, inputs, outputs);
    }
    run_tiles<Rows>(run, slice, inputs, outputs);
  }

  template <int Rows>
  [[gnu::noinline]] static void run_tiles(const Run& run, Slice& slice, const void* const* inputs,
                                          float* const* outputs) {
    for (int panel = slice.first_panel; panel < slice.end_panel; panel += kTilePanels) {
      const Unpacked* blocks = slice.blocks + (panel - slice.first_panel) * run.blocks;
      for (int group = 0, block = 0; block < run.blocks; ++group) {
        W sums[Rows][kTilePanels] = {};
        for (const int end = block + run.group_blocks; block < end; ++block) {
          fetch_some(slice);
          add_block(blocks + block, run.blocks, inputs, kPairsOffset + block * kWordBytes, sums);
        }
        add_group(run, group, block == run.blocks, panel, sums, inputs, outputs);
      }
    }
  }

  HEADRACE_INLINE static void fetch_some(Slice& slice) {
    if (slice.fetch >= slice.fetch_end) return;
    for (int line = 0; line < slice.fetch_lines; ++line) {
      __builtin_prefetch(slice.fetch + line * 64, 0, 2);
    }
    slice.fetch += slice.fetch_lines * 64;
  }

  template <int Rows>
  HEADRACE_INLINE static void add_block(const Unpacked* block, int stride,
                                        const void* const* inputs, std::ptrdiff_t offset,
                                        W (&sums)[Rows][kTilePanels]) {
#pragma GCC unroll 4
    for (std::ptrdiff_t pair = 0; pair < kLanes; ++pair) {
      W levels[kTilePanels];
      HEADRACE_UNROLL
      for (int p = 0; p < kTilePanels; ++p) levels[p] = W::load(block[p * stride].pairs[pair]);
      HEADRACE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        const W input = W::broadcast(static_cast<const std::byte*>(inputs[r]) + offset + 4 * pair);
        HEADRACE_UNROLL
        for (int p = 0; p < kTilePanels; ++p) sums[r][p] = add_pairs(sums[r][p], levels[p], input);
      }
    }
  }

  template <int Rows>
  HEADRACE_INLINE static void add_group(const Run& run, int group, bool last, int panel,
                                        const W (&sums)[Rows][kTilePanels],
                                        const void* const* inputs, float* const* outputs) {
    HEADRACE_UNROLL
    for (int p = 0; p < kTilePanels; ++p) {
      const int column = (panel + p) * kLanes;
      const F scales = run.scales == nullptr ? F::all(1) : load_scales(run.scales, group, column);
      HEADRACE_UNROLL
      for (int r = 0; r < Rows; ++r) {
        float* out = outputs[r] + column;
        F total = fma(F::from_signed(sums[r][p]), scales, group == 0 ? F::all(0) : F::load(out));
        if (last) total = total * F::all(load_register<Steps>(inputs[r], 0).step);
        total.store(out);
      }
    }
  }
};

}  // namespace headrace::backend::cpu
