// The rotation, and attention's two products, for quantised keys and values. They are compiled once
// for each instruction set, apart from the other kernels, and all of them give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cpu/layout.h"
#include "backend/step.h"

namespace headrace::backend::cpu {

// One head's keys, or its values, in one page: F16 scales [groups, kPageTokens], then panels.
//
// A panel of keys has a token in each lane, and runs along the head. A panel of values has one of
// the head's columns in each lane, and runs along the page. So neither product sums across lanes.
// Each block of a panel is `bits` words, cut into quads by bit_plan().
struct KvLayout {
  int bits = 0;
  int width = 0;  // Of a head, in whole blocks.
  int groups = 0;
  int scale_bytes = 0;
  int bytes = 0;
  std::int8_t levels[16] = {};
  int window = 0;                // Of the rotation: the largest power of two within the width.
  const float* signs = nullptr;  // So many, each divided by the root of their number.
};

// Elements j and j + kLanes of a block are multiplied as one pair of 16-bit integers. A quad holds
// pair 2q in its even bytes and pair 2q + 1 in its odd bytes.
constexpr int quad_of(int element) { return element % kLanes / 2; }
constexpr int byte_of(int element) { return element / kLanes * 2 + element % 2; }

// A row of floats that is rounded to 16 bits takes the room of this many.
constexpr int narrowed_width(int size) { return kLanes + size / 2; }

struct KvProduct {
  const std::byte* data = nullptr;
  // Only the slots from `first` to before `end` are sure to hold tokens.
  int first = 0;
  int end = 0;
  int rows = 0;
  const void* const* inputs = nullptr;
  float* const* outputs = nullptr;
  void* const* scratch = nullptr;   // For each row, narrowed_width(kPageTokens) floats.
  const std::byte* next = nullptr;  // What this thread will want next, if it knows.
};

struct KvKernels {
  void (*rotate)(const KvLayout& layout, float* head);
  void (*rotate_back)(const KvLayout& layout, float* head);
  void (*narrow_query)(const float* query, int width, void* out);
  // From narrowed queries to a score for each slot. Those of slots with no token mean nothing.
  void (*score)(const KvLayout& keys, const KvProduct& product);
  // From a weight for each slot, up to a whole block, to the weighted sum of the values.
  void (*weigh)(const KvLayout& values, const KvProduct& product);
};

}  // namespace headrace::backend::cpu
