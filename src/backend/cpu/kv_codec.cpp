#include "backend/cpu/kv_codec.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/cpu/kernels/lanes.h"
#include "backend/cpu/kv_rotation.h"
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

struct Coded {
  std::array<std::uint8_t, checkpoint::kMaxHeadSize> codes;
  std::array<float, checkpoint::kMaxHeadSize / kBlock> scales;
};

// Below this, a scale is 0 as an F16 and its inverse could overflow.
constexpr float kTiny = 0x1p-100F;

// The low byte of what `code_of` gives for each float.
template <class CodeOf>
void code_each(const float* x, int size, std::uint8_t* codes, const CodeOf& code_of) {
  using FourBytes = std::uint8_t __attribute__((vector_size(4)));
  for (int i = 0; i < size / 4; ++i) {
    const FourInts four = code_of(load_register<FourFloats>(x, i));
    store_register(__builtin_convertvector(four, FourBytes), codes, i);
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
float code_q8_0(const float* block, std::uint8_t* codes) {
  const float scale = largest_size(block) / 127;
  const float inverse = scale > kTiny ? 1 / scale : 0;
  code_each(block, kBlock, codes, [&](FourFloats x) {
    // With exactly a half, the float just below a half would round up.
    const FourFloats half = FourFloats{} + 0x1.fffffep-2F;
    return truncate(x * inverse + (x < 0 ? -half : half));
  });
  return scale;
}

float code_q4_0(const float* block, std::uint8_t* codes) {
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

class QuantisedCodec final : public KvCodec {
 public:
  QuantisedCodec(const KvFormat& format, KvSide side, int head_size, const Kernels& kernels)
      : kernels_(kernels),
        format_(format),
        side_(side),
        size_(head_size),
        rotation_(side, round_up(head_size, kBlock)),
        plan_(bit_plan(format.bits)) {
    layout_.bits = format.bits;
    layout_.width = round_up(head_size, kBlock);
    layout_.groups = format.turbo() ? 1 : layout_.width / kBlock;
    layout_.scale_bytes = 2 * layout_.groups * kPageTokens;
    layout_.bytes = layout_.scale_bytes + kPageTokens * layout_.width * format.bits / 8;
    std::ranges::copy(format.levels, layout_.levels);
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

  void finish(float* sum) const override { rotation_.undo(sum); }

 private:
  Head rotated(const float* head) const {
    Head padded;
    std::fill(std::copy_n(head, size_, padded.data()), padded.data() + layout_.width, 0.0F);
    rotation_.apply(padded.data());
    return padded;
  }

  Coded code(const Head& head) const {
    Coded coded;
    if (format_.turbo()) {
      coded.scales[0] = code_turbo(head.data(), coded.codes.data());
      return coded;
    }
    const auto code_block = format_.bits == 8 ? code_q8_0 : code_q4_0;
    for (int block = 0; block < layout_.groups; ++block) {
      coded.scales[block] = code_block(&head[block * kBlock], &coded.codes[block * kBlock]);
    }
    return coded;
  }

  // The nearest centroids, and the scale that gives them the head's own length.
  float code_turbo(const float* head, std::uint8_t* codes) const {
    const int width = layout_.width;
    const float squares = kernels_.sum_squares(head, width);
    const float gain =
        squares > kTiny ? format_.unit * std::sqrt(static_cast<float>(width) / squares) : 0;
    // The levels are symmetric, so a size is compared with the midpoints of the positive ones.
    const int middle = 1 << (format_.bits - 1);
    std::array<FourFloats, kLanes / 2> midpoints;
    for (int i = 1; i < middle; ++i) {
      const int twice = format_.levels[middle + i - 1] + format_.levels[middle + i];
      midpoints[i] = FourFloats{} + static_cast<float>(twice) / 2;
    }
    code_each(head, width, codes, [&](FourFloats x) {
      const FourFloats size = (x < 0 ? -x : x) * gain;
      FourInts passed{};
      for (int i = 1; i < middle; ++i) passed -= size > midpoints[i];
      return middle + (x < 0 ? -1 - passed : passed);
    });
    int level_squares = 0;
    for (int i = 0; i < width; ++i) {
      level_squares += format_.levels[codes[i]] * format_.levels[codes[i]];
    }
    return std::sqrt(squares / static_cast<float>(level_squares));
  }

  int block_bytes() const { return format_.bits * kWordBytes; }

  // A key has one lane of each word to itself.
  void place_key(const std::uint8_t* codes, int slot, std::byte* panels) const {
    const int blocks = layout_.width / kBlock;
    std::byte* block = panels + slot / kLanes * blocks * block_bytes();
    for (int b = 0; b < blocks; ++b, block += block_bytes(), codes += kBlock) {
      std::array<std::uint32_t, kQuads> words{};
      for (int quad = 0; quad < kQuads; ++quad) {
        const std::uint32_t upper = load_register<Half>(codes + kLanes, quad);
        const std::uint32_t bytes = upper << 16 | load_register<Half>(codes, quad);
        for (const BitPiece& piece : plan_.pieces[quad]) {
          if (piece.width == 0) break;
          words[piece.word] |= (bytes >> piece.to & byte_mask(piece.width, 0)) << piece.from;
        }
      }
      for (int word = 0; word < format_.bits; ++word) {
        store_register(words[word], block + word * kWordBytes, slot % kLanes);
      }
    }
  }

  // A value has the same few bits in every lane, beside those of other tokens.
  void place_value(const std::uint8_t* codes, int slot, std::byte* panels) const {
    const int panel_bytes = kPageTokens / kBlock * block_bytes();
    const int width = layout_.width;
    for (const BitPiece piece : plan_.pieces[quad_of(slot % kBlock)]) {
      if (piece.width == 0) break;
      const auto mask = static_cast<std::byte>(byte_mask(piece.width, piece.from));
      std::byte* word =
          panels + slot / kBlock * block_bytes() + piece.word * kWordBytes + byte_of(slot % kBlock);
      for (int first = 0; first < width; first += kLanes, word += panel_bytes) {
        for (int lane = 0; lane < kLanes; ++lane) {
          const auto bits = static_cast<std::byte>(codes[first + lane] << (piece.from - piece.to));
          word[4 * lane] = (word[4 * lane] & ~mask) | (bits & mask);
        }
      }
    }
  }

  const Kernels& kernels_;
  KvFormat format_;
  KvSide side_;
  int size_;
  KvRotation rotation_;
  BitPlan plan_;
  KvLayout layout_;
};

}  // namespace

std::unique_ptr<KvCodec> make_kv_codec(KvType type, KvSide side, int head_size,
                                       const Kernels& kernels) {
  if (type == KvType::f16) return std::make_unique<HalfCodec>(side, head_size, kernels);
  return std::make_unique<QuantisedCodec>(format_of(type), side, head_size, kernels);
}

}  // namespace headrace::backend::cpu
