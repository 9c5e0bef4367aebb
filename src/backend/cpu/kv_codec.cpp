#include "backend/cpu/kv_codec.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "backend/cpu/kernels/lanes.h"
#include "base/half.h"
#include "checkpoint/config.h"

namespace headrace::backend::cpu {
namespace {

using Half = std::uint16_t;

// Attention multiplies these like any F16 weights: keys [tokens, head size], and values
// [head size, tokens].
class HalfCodec final : public KvCodec {
 public:
  HalfCodec(KvSide side, int head_size, const Kernels& kernels)
      : kernels_(kernels),
        multiply_(kernels.find_multiply(kEncoding)),
        side_(side),
        size_(head_size) {}

  std::size_t bytes() const override {
    return sizeof(Half) * kPageTokens * round_up(size_, kLanes);
  }
  int sum_width() const override { return size_; }

  void store(const float* head, int slot, std::byte* data) const override {
    auto* stored = reinterpret_cast<Half*>(data);
    for (int first = 0; first < size_; first += kLanes) {
      const int count = std::min(kLanes, size_ - first);
      if (side_ == KvSide::values) {
        kernels_.to_f16(head + first, count, stored + first * kPageTokens + slot * kLanes);
        continue;
      }
      std::array<Half, kLanes> halves;
      kernels_.to_f16(head + first, count, halves.data());
      Half* lane = stored + slot / kLanes * kLanes * size_ + slot % kLanes;
      for (int i = 0; i < count; ++i) lane[(first + i) * kLanes] = halves[i];
    }
  }

  void multiply(const KvProduct& product) const override {
    if (side_ == KvSide::values) return weigh(product);
    const Panels keys{.data = product.data,
                      .panel_bytes = kColumnBytes * size_,
                      .count = divide_up(product.end, kLanes),
                      .columns = size_,
                      .encoding = kEncoding};
    multiply_({keys, product.rows, product.inputs, product.outputs});
  }

 private:
  static constexpr quant::Encoding kEncoding{.scalar = quant::Scalar::f16};
  static constexpr std::size_t kColumnBytes = sizeof(Half) * kLanes;

  // Slots before the first are left out, since stale bytes can spell a NaN.
  void weigh(const KvProduct& product) const {
    constexpr int kMostRows = 64;
    const Panels values{.data = product.data + product.first * kColumnBytes,
                        .panel_bytes = kColumnBytes * kPageTokens,
                        .count = divide_up(size_, kLanes),
                        .columns = product.end - product.first,
                        .encoding = kEncoding};
    for (int row = 0; row < product.rows; row += kMostRows) {
      const int rows = std::min(kMostRows, product.rows - row);
      std::array<const void*, kMostRows> weights;
      for (int r = 0; r < rows; ++r) {
        weights[r] = static_cast<const float*>(product.inputs[row + r]) + product.first;
      }
      multiply_({values, rows, weights.data(), product.outputs + row});
    }
  }

  const Kernels& kernels_;
  Multiply multiply_;
  KvSide side_;
  int size_;
};

using Head = std::array<float, checkpoint::kMaxHeadSize>;
using Code = std::uint32_t;  // Only its low bits count.
using FourCodes = Code __attribute__((vector_size(16)));

struct Coded {
  std::array<Code, checkpoint::kMaxHeadSize> codes;
  std::array<float, checkpoint::kMaxHeadSize / kBlock> scales;
};

// Below this, a scale is 0 as an F16 and its inverse could overflow.
constexpr float kTiny = 0x1p-100F;

template <class CodeOf>
void code_each(const float* x, int size, Code* codes, const CodeOf& code_of) {
  for (int i = 0; i < size / 4; ++i) {
    store_register(code_of(load_register<FourFloats>(x, i)), codes, i);
  }
}

// By their bits, so that a NaN is the largest and stays in the scale.
float largest_size(const float* block) {
  FourInts peaks{};
  for (int i = 0; i < kQuads; ++i) {
    const FourInts sizes = load_register<FourInts>(block, i) & 0x7fffffff;
    peaks = sizes > peaks ? sizes : peaks;
  }
  return std::bit_cast<float>(std::max({peaks[0], peaks[1], peaks[2], peaks[3]}));
}

FourInts truncate(FourFloats x) { return __builtin_convertvector(x, FourInts); }

// These two round as ggml does. Each returns the block's scale.
float code_q8_0(const float* block, Code* codes) {
  const float scale = largest_size(block) / 127;
  const float inverse = scale > kTiny ? 1 / scale : 0;
  code_each(block, kBlock, codes, [&](FourFloats x) {
    // With exactly a half, the float just below a half would round up.
    const FourFloats half = FourFloats{} + 0x1.fffffep-2F;
    return truncate(x * inverse + (x < 0 ? -half : half));
  });
  return scale;
}

float code_q4_0(const float* block, Code* codes) {
  const float peak = largest_size(block);
  const float* largest =
      std::find_if(block, block + kBlock - 1, [&](float x) { return std::abs(x) == peak; });
  const float scale = std::copysign(peak, *largest) / -8;
  const float inverse = std::abs(scale) > kTiny ? 1 / scale : 0;
  code_each(block, kBlock, codes, [&](FourFloats x) {
    const FourInts code = truncate(x * inverse + 8.5F);
    return code > 15 ? FourInts{} + 15 : code;
  });
  return scale;
}

std::vector<float> rotation_signs(KvSide side, int width) {
  std::vector<float> signs(std::bit_floor(static_cast<unsigned>(width)));
  RotationSigns source(side);
  for (float& sign : signs) sign = source.next() / std::sqrt(static_cast<float>(signs.size()));
  return signs;
}

template <KvType Type>
class QuantisedCodec final : public KvCodec {
 public:
  QuantisedCodec(KvSide side, int head_size, const Kernels& kernels)
      : kernels_(kernels),
        side_(side),
        size_(head_size),
        signs_(rotation_signs(side, round_up(head_size, kBlock))) {
    layout_.bits = kBits;
    layout_.width = round_up(head_size, kBlock);
    layout_.groups = kFormat.turbo() ? 1 : layout_.width / kBlock;
    layout_.scale_bytes = 2 * layout_.groups * kPageTokens;
    layout_.bytes = layout_.scale_bytes + kPageTokens * layout_.width * kBits / 8;
    std::ranges::copy(kFormat.levels, layout_.levels);
    layout_.window = static_cast<int>(signs_.size());
    layout_.signs = signs_.data();
  }

  std::size_t bytes() const override { return layout_.bytes; }
  int prepared_width() const override { return narrowed_width(layout_.width); }
  int sum_width() const override { return layout_.width; }

  void store(const float* head, int slot, std::byte* data) const override {
    const Coded coded = code(rotated(head));
    for (int group = 0; group < layout_.groups; ++group) {
      constexpr float kLargest = 65504;
      store_register(float_to_f16(std::clamp(coded.scales[group], -kLargest, kLargest)), data,
                     group * kPageTokens + slot);
    }
    if (side_ == KvSide::keys) {
      place_key(coded.codes.data(), slot, data + layout_.scale_bytes);
    } else {
      place_value(coded.codes.data(), slot, data + layout_.scale_bytes);
    }
  }

  void multiply(const KvProduct& product) const override {
    (side_ == KvSide::keys ? kernels_.kv->score : kernels_.kv->weigh)(layout_, product);
  }

  void prepare(const float* query, float* prepared) const override {
    kernels_.kv->narrow_query(rotated(query).data(), layout_.width, prepared);
  }

  void finish(float* sum) const override { kernels_.kv->rotate_back(layout_, sum); }

 private:
  static constexpr KvFormat kFormat = format_of(Type);
  static constexpr int kBits = kFormat.bits;
  static constexpr BitPlan kPlan = bit_plan(kBits);

  Head rotated(const float* head) const {
    Head padded;
    std::fill(std::copy_n(head, size_, padded.data()), padded.data() + layout_.width, 0.0F);
    kernels_.kv->rotate(layout_, padded.data());
    return padded;
  }

  Coded code(const Head& head) const {
    Coded coded;
    if constexpr (kFormat.turbo()) {
      coded.scales[0] = code_turbo(head.data(), coded.codes.data());
    } else {
      constexpr auto kCodeBlock = kBits == 8 ? code_q8_0 : code_q4_0;
      for (int block = 0; block < layout_.groups; ++block) {
        coded.scales[block] = kCodeBlock(&head[block * kBlock], &coded.codes[block * kBlock]);
      }
    }
    return coded;
  }

  // The nearest centroids, and the scale that gives them the head's own length.
  float code_turbo(const float* head, Code* codes) const {
    const int width = layout_.width;
    const float squares = kernels_.sum_squares(head, width);
    const float gain =
        squares > kTiny ? kFormat.unit * std::sqrt(static_cast<float>(width) / squares) : 0;
    // The levels are symmetric, so a size is compared with the midpoints of the positive ones.
    constexpr int kMiddle = 1 << (kBits - 1);
    code_each(head, width, codes, [&](FourFloats x) {
      const FourInts negative = x < 0;
      const FourFloats size =
          std::bit_cast<FourFloats>(std::bit_cast<FourInts>(x) & INT32_MAX) * gain;
      FourInts passed{};
      HEADRACE_UNROLL
      for (int i = kMiddle + 1; i < 2 * kMiddle; ++i) {
        passed -= size > static_cast<float>(kFormat.levels[i - 1] + kFormat.levels[i]) / 2;
      }
      return kMiddle + (passed ^ negative);
    });
    int level_squares = 0;
    for (int i = 0; i < width; ++i) {
      level_squares += kFormat.levels[codes[i]] * kFormat.levels[codes[i]];
    }
    return std::sqrt(squares / static_cast<float>(level_squares));
  }

  // A key has one lane of each word to itself.
  void place_key(const Code* codes, int slot, std::byte* panels) const {
    const int blocks = layout_.width / kBlock;
    std::byte* block = panels + slot / kLanes * blocks * kBits * kWordBytes;
    for (int b = 0; b < blocks; ++b, block += kBits * kWordBytes, codes += kBlock) {
      std::uint32_t quads[kQuads] = {};
#pragma GCC unroll 32
      for (int i = 0; i < kBlock; ++i) quads[quad_of(i)] |= (codes[i] & 0xff) << 8 * byte_of(i);
      std::uint32_t words[kBits] = {};
      HEADRACE_UNROLL
      for (int quad = 0; quad < kQuads; ++quad) {
        HEADRACE_UNROLL
        for (const BitPiece& piece : kPlan.pieces[quad]) {
          words[piece.word] |= (quads[quad] >> piece.to & byte_mask(piece.width, 0)) << piece.from;
        }
      }
      HEADRACE_UNROLL
      for (int word = 0; word < kBits; ++word) {
        store_register(words[word], block + word * kWordBytes, slot % kLanes);
      }
    }
  }

  // A value has the same few bits in every lane, beside those of other tokens.
  void place_value(const Code* codes, int slot, std::byte* panels) const {
    constexpr int kPanelBytes = kPageTokens / kBlock * kBits * kWordBytes;
    const int width = layout_.width;
    for (const BitPiece piece : kPlan.pieces[quad_of(slot % kBlock)]) {
      if (piece.width == 0) break;
      const int shift = 8 * byte_of(slot % kBlock) + piece.from;
      const Code mask = ((1U << piece.width) - 1) << shift;
      std::byte* word = panels + (slot / kBlock * kBits + piece.word) * kWordBytes;
      for (int first = 0; first < width; first += kLanes, word += kPanelBytes) {
        HEADRACE_UNROLL
        for (int i = 0; i < kLanes / 4; ++i) {
          const FourCodes bits = load_register<FourCodes>(codes + first, i) << (shift - piece.to);
          store_register((load_register<FourCodes>(word, i) & ~mask) | (bits & mask), word, i);
        }
      }
    }
  }

  const Kernels& kernels_;
  KvSide side_;
  int size_;
  std::vector<float> signs_;
  KvLayout layout_;
};

}  // namespace

std::unique_ptr<KvCodec> make_kv_codec(KvType type, KvSide side, int head_size,
                                       const Kernels& kernels) {
  switch (type) {
    case KvType::q8_0:
      return std::make_unique<QuantisedCodec<KvType::q8_0>>(side, head_size, kernels);
    case KvType::q4_0:
      return std::make_unique<QuantisedCodec<KvType::q4_0>>(side, head_size, kernels);
    case KvType::tq4:
      return std::make_unique<QuantisedCodec<KvType::tq4>>(side, head_size, kernels);
    case KvType::tq3:
      return std::make_unique<QuantisedCodec<KvType::tq3>>(side, head_size, kernels);
    case KvType::f16:
      break;
  }
  return std::make_unique<HalfCodec>(side, head_size, kernels);
}

}  // namespace headrace::backend::cpu
