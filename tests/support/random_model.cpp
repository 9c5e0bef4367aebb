#include "support/random_model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/half.h"
#include "quant/codecs.h"
#include "quant/small_floats.h"

namespace headrace::testing {
namespace {

using checkpoint::Mixer;
using quant::Encoding;
using quant::Scalar;

int steps_of(const Encoding& encoding) {
  return encoding.subgroup == 0 ? 0 : encoding.span / encoding.subgroup;
}

// A span is stored as its parts, one after another.
void split(const Encoding& encoding, const quant::PlaneRows& row, int spans,
           const quant::RowParts& out) {
  const std::byte* from = row[0];
  for (int span = 0; span < spans; ++span) {
    const auto take = [&](void* to, int bytes) {
      if (bytes > 0) std::memcpy(static_cast<std::byte*>(to) + span * bytes, from, bytes);
      from += bytes;
    };
    take(out.scales, quant::bytes_of(encoding.scalar));
    take(out.scale_steps, steps_of(encoding));
    take(out.biases, encoding.affine ? quant::bytes_of(encoding.scalar) : 0);
    take(out.bias_steps, encoding.affine ? steps_of(encoding) : 0);
    if (encoding.lattice != nullptr) {
      take(out.points, 2 * encoding.span / encoding.lattice->point_size);
      take(out.flags, encoding.span / 8);
    } else {
      take(out.codes, encoding.plain() ? 0 : encoding.span);
    }
  }
}

void put_scalar(std::vector<std::byte>& bytes, Scalar type, float value) {
  auto bits = std::bit_cast<std::uint32_t>(value);
  if (type == Scalar::bf16) bits >>= 16;
  if (type == Scalar::f16) bits = float_to_f16(value);
  if (type == Scalar::e8m0) bits >>= 23;
  if (type == Scalar::e4m3) bits = (bits >> 24 & 0x80) | bits % 127;  // Any but a NaN.
  for (int i = 0; i < quant::bytes_of(type); ++i)
    bytes.push_back(static_cast<std::byte>(bits >> 8 * i));
}

std::uint8_t random_step(Random& random, const Encoding& encoding) {
  if (encoding.lattice != nullptr) return 2 * random.below(1 << encoding.lattice->step_bits) + 1;
  return encoding.nibble_steps ? random.below(16) : random.bits();
}

void put_points(std::vector<std::byte>& bytes, Random& random, const Encoding& encoding,
                int fixed_code) {
  const quant::Lattice& lattice = *encoding.lattice;
  const std::span points(lattice.points, std::size_t{1} << lattice.index_bits);
  const auto length = [](std::uint32_t point) {
    return ((point + (point >> 4)) & 0x0f0f0f0fU) % 255;
  };
  const auto longest = std::ranges::max_element(points, {}, length) - points.begin();
  for (int i = 0; i < encoding.span / lattice.point_size; ++i) {
    const auto index = fixed_code >= 0 ? longest : random.below(1 << lattice.index_bits);
    bytes.insert(bytes.end(), {static_cast<std::byte>(index), static_cast<std::byte>(index >> 8)});
  }
  std::uint8_t flags = 0;
  for (int column = 0; column < encoding.span; column += 8) {
    if (column % lattice.flag_run == 0) {
      flags = lattice.flag_run == 1 ? random.bits() : 255 * random.below(2);
    }
    if (lattice.even_flags) flags ^= std::popcount(flags) % 2;
    if (fixed_code >= 0) flags = fixed_code == 0 ? 0 : 255;
    bytes.push_back(std::byte{flags});
  }
}

void put_span(std::vector<std::byte>& bytes, Random& random, const Encoding& encoding, float size,
              int fixed_code) {
  const int levels = 1 << encoding.bits;
  const float scale = random.between(-size, size) *
                      (encoding.plain() ? 2 : 6.0F / static_cast<float>(levels)) /
                      (encoding.subgroup == 0 ? 1.0F : 64.0F);
  std::vector<std::uint8_t> steps(steps_of(encoding));
  for (std::uint8_t& step : steps) step = random_step(random, encoding);
  put_scalar(bytes, encoding.scalar, scale);
  for (const std::uint8_t step : steps) bytes.push_back(std::byte{step});
  if (encoding.affine) {
    put_scalar(bytes, encoding.scalar,
               encoding.zero_points ? static_cast<float>(random.below(levels + 1))
                                    : scale * static_cast<float>(1 - levels) / 2);
    for (const int step : steps) {
      bytes.push_back(static_cast<std::byte>(encoding.nibble_steps ? -(step ^ 1) : step ^ 1));
    }
  }
  if (encoding.lattice != nullptr) return put_points(bytes, random, encoding, fixed_code);
  for (int i = 0; i < encoding.span && !encoding.plain(); ++i) {
    const auto code =
        static_cast<std::uint8_t>(fixed_code >= 0 ? fixed_code : random.below(levels));
    bytes.push_back(
        static_cast<std::byte>(encoding.fp8 && quant::is_e4m3_nan(code) ? code - 1 : code));
  }
}

// The digests of an arithmetic version depend on this list, so it never changes.
std::vector<Encoding> model_encodings() {
  using namespace quant;
  std::vector<Encoding> encodings;
  for (const Codec& codec :
       {plain(Scalar::f32), plain(Scalar::f16), plain(Scalar::bf16), q8_0(), q4_0(), q5_0(), q4_k(),
        q5_k(), q6_k(), mlx_affine(2, 32, Scalar::f16), mlx_affine(3, 128, Scalar::bf16),
        mlx_affine(4, 64, Scalar::bf16), mlx_affine(5, 32, Scalar::f32),
        mlx_affine(6, 64, Scalar::f16), mlx_affine(8, 128, Scalar::f32)}) {
    encodings.push_back(codec.encoding);
  }
  return encodings;
}

class Builder {
 public:
  Builder(checkpoint::Architecture architecture, std::vector<Encoding> encodings)
      : a_(std::move(architecture)), encodings_(std::move(encodings)) {}

  RandomModel build() {
    checkpoint::DecoderTensors tensors;
    tensors.embedding = matrix(a_.vocabulary, a_.hidden);
    for (const Mixer kind : a_.layers) tensors.layers.push_back(layer(kind));
    tensors.final_norm = gains(a_.hidden);
    checkpoint::DraftHeadTensors& head = tensors.draft_head.emplace();
    head.embedding_norm = gains(a_.hidden);
    head.hidden_norm = gains(a_.hidden);
    head.join = matrix(a_.hidden, 2 * a_.hidden);
    head.layer = layer(Mixer::attention);
    head.final_norm = gains(a_.hidden);
    return {a_, tensors};
  }

 private:
  checkpoint::LayerTensors layer(Mixer kind) {
    checkpoint::LayerTensors made;
    made.mixer_norm = gains(a_.hidden);
    made.ffn_norm = gains(a_.hidden);
    if (kind == Mixer::attention) {
      made.mixer = attention();
    } else {
      made.mixer = delta();
    }
    if (a_.experts == 0) {
      made.ffn = swiglu(a_.ffn);
    } else {
      made.ffn = mixture();
    }
    return made;
  }

  checkpoint::Matrix matrix(int rows, int columns) {
    while (columns % encodings_[++turn_ % encodings_.size()].span != 0) {
    }
    return random_matrix(random_, encodings_[turn_ % encodings_.size()], rows, columns);
  }
  checkpoint::Linear linear(int rows, int columns) { return {matrix(rows, columns), {}}; }
  checkpoint::Vector gains(int size) { return random_.floats(size, 0.5F, 1.5F); }

  checkpoint::AttentionTensors attention() {
    const auto [heads, kv_heads, size, gated] = a_.attention;
    return {linear(heads * size * (gated ? 2 : 1), a_.hidden),
            {matrix(kv_heads * size, a_.hidden), gains(kv_heads * size)},
            linear(kv_heads * size, a_.hidden),
            linear(a_.hidden, heads * size),
            gains(size),
            gains(size)};
  }

  checkpoint::DeltaTensors delta() {
    const checkpoint::DeltaShape& d = a_.delta;
    return {matrix(d.channels(), a_.hidden),
            matrix(d.values(), a_.hidden),
            matrix(d.value_heads, a_.hidden),
            matrix(d.value_heads, a_.hidden),
            matrix(a_.hidden, d.values()),
            random_.floats(d.channels() * d.conv_width, -1, 1),
            random_.floats(d.value_heads, -0.2F, -0.01F),
            gains(d.value_heads),
            gains(d.value_size)};
  }

  checkpoint::SwigluTensors swiglu(int width) {
    return {linear(width, a_.hidden), linear(width, a_.hidden), linear(a_.hidden, width)};
  }

  checkpoint::MixtureTensors mixture() {
    checkpoint::MixtureTensors made{
        matrix(a_.experts, a_.hidden), {}, matrix(1, a_.hidden), swiglu(a_.shared_ffn)};
    for (int i = 0; i < a_.experts; ++i) made.experts.push_back(swiglu(a_.ffn));
    return made;
  }

  checkpoint::Architecture a_;
  std::vector<Encoding> encodings_;
  std::size_t turn_ = 0;
  Random random_{7};
};

checkpoint::Architecture hybrid() {
  checkpoint::Architecture a;
  a.vocabulary = 203;
  a.context = 2048;
  a.norm_epsilon = 1e-6F;
  a.layers = {Mixer::delta, Mixer::attention, Mixer::delta, Mixer::attention};
  a.rope.dimensions = 12;
  a.rope.sections = {2, 2, 2};
  return a;
}

}  // namespace

std::vector<float> Random::floats(int count, float low, float high) {
  std::vector<float> values(count);
  for (float& value : values) value = between(low, high);
  return values;
}

std::vector<Token> Random::tokens(int count, int vocabulary) {
  std::vector<Token> values(count);
  for (Token& value : values) value = below(vocabulary);
  return values;
}

std::vector<Encoding> all_encodings() {
  using namespace quant;
  std::vector<Encoding> encodings = model_encodings();
  for (const auto codec : {q4_1, q5_1, q2_k, q3_k, iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, iq3_xxs,
                           iq3_s, iq4_nl, iq4_xs, mxfp4, nvfp4}) {
    encodings.push_back(codec().encoding);
  }
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    encodings.push_back({.bits = bits,
                         .scalar = static_cast<Scalar>(bits % 3),
                         .affine = true,
                         .span = 16,
                         .zero_points = bits % 2 == 0});
  }
  encodings.insert(
      encodings.end(),
      {{.bits = 4, .scalar = Scalar::f16, .affine = true, .span = 128, .zero_points = true},
       {.bits = 4, .scalar = Scalar::bf16, .span = 128},
       {.bits = 8, .scalar = Scalar::e8m0, .span = 32, .fp8 = true},
       {.bits = 8, .scalar = Scalar::f32, .span = 128, .fp8 = true}});
  return encodings;
}

quant::EncodedMatrix random_matrix(Random& random, const Encoding& encoding, int rows, int columns,
                                   bool extreme) {
  const int spans = columns / encoding.span;
  std::vector<std::byte> bytes;
  for (int i = 0; i < rows * spans; ++i) {
    const int fixed_code = extreme ? i / spans % 2 * ((1 << encoding.bits) - 1) : -1;
    put_span(bytes, random, encoding, 1 / std::sqrt(static_cast<float>(columns)), fixed_code);
  }
  quant::EncodedMatrix matrix;
  matrix.codec = {"random", encoding, {static_cast<int>(bytes.size()) / (rows * spans)}, split};
  matrix.rows = rows;
  matrix.columns = columns;
  matrix.planes[0].source = std::make_shared<MemorySource>(std::move(bytes));
  return matrix;
}

RandomModel quantised_mixture() {
  checkpoint::Architecture a = hybrid();
  a.hidden = 256;
  a.attention = {.query_heads = 4, .kv_heads = 2, .head_size = 32, .gated = true};
  a.delta = {.key_heads = 1, .value_heads = 2, .key_size = 16, .value_size = 64, .conv_width = 4};
  a.ffn = 32;
  a.shared_ffn = 96;
  a.experts = 7;
  a.experts_used = 3;
  return Builder(a, model_encodings()).build();
}

RandomModel ragged_dense() {
  checkpoint::Architecture a = hybrid();
  a.hidden = 51;
  a.attention = {.query_heads = 7, .kv_heads = 1, .head_size = 18, .gated = false};
  a.delta = {.key_heads = 2,
             .value_heads = 6,
             .key_size = 9,
             .value_size = 21,
             .conv_width = 3,
             .tiled_heads = true};
  a.ffn = 77;
  std::vector<Encoding> encodings = model_encodings();
  std::erase_if(encodings, [](const Encoding& encoding) { return !encoding.plain(); });
  return Builder(a, encodings).build();
}

}  // namespace headrace::testing
