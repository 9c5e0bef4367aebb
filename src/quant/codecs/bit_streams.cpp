// The formats of safetensors files. A row's codes are one stream of bits, lowest first and with no
// padding. The scales, and the biases or zero points, are planes of their own.
#include <algorithm>
#include <cassert>

#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

// A row has whole runs, and a run is a whole number of bytes at every width.
constexpr std::size_t kRun = 32;

// Each lane starts with two fields; moves the second to the lane's middle and clears the rest.
template <int kLaneBits, int kFieldBits>
Words separate(Words words) {
  constexpr std::uint64_t kLaneStarts = ~std::uint64_t{0} / (~std::uint64_t{0} >> (64 - kLaneBits));
  constexpr std::uint64_t kFirst = kLaneStarts * ((std::uint64_t{1} << kFieldBits) - 1);
  return (words & kFirst) | ((words << (kLaneBits / 2 - kFieldBits)) & (kFirst << (kLaneBits / 2)));
}

// Eight codes fill kBits bytes. The load is moved back where it would pass the end of the run.
template <int kBits>
std::uint64_t eight_codes(const std::byte* run, int index) {
  const int offset = std::min(index * kBits, 4 * kBits - 8);
  return load<std::uint64_t>(run + offset) >> (8 * (index * kBits - offset));
}

template <int kBits>
void unpack(const std::byte* __restrict stream, std::size_t count, std::uint8_t* __restrict codes) {
  if constexpr (kBits == 4 || kBits == 8) {
    constexpr std::size_t kPerByte = 8 / kBits;
    for (std::size_t i = 0; i < count / kPerByte; ++i) {
      const auto byte = std::to_integer<std::uint8_t>(stream[i]);
      for (std::size_t j = 0; j < kPerByte; ++j) {
        codes[i * kPerByte + j] = (byte >> (j * kBits)) & ((1 << kBits) - 1);
      }
    }
  } else {
    for (std::size_t i = 0; i < count; i += kRun, stream += kRun * kBits / 8) {
      for (int half = 0; half < 2; ++half) {
        const Words words{eight_codes<kBits>(stream, 2 * half),
                          eight_codes<kBits>(stream, 2 * half + 1)};
        store(codes + i + half * sizeof(Words),
              separate<16, kBits>(separate<32, 2 * kBits>(separate<64, 4 * kBits>(words))));
      }
    }
  }
}

template <int kBits>
void split(const Encoding& encoding, const PlaneRows& row, int spans, const RowParts& out) {
  const auto groups = static_cast<std::size_t>(spans);
  unpack<kBits>(row[0], groups * encoding.span, out.codes);
  std::memcpy(out.scales, row[1], groups * bytes_of(encoding.scalar));
  if (encoding.affine) std::memcpy(out.biases, row[2], groups * bytes_of(encoding.scalar));
}

struct Width {
  int bits;
  decltype(Codec::split) split;
  std::string_view mlx_name;
  std::array<std::string_view, 4> names;  // By IntegerFormat.
};

constexpr auto kWidths =
    std::to_array<Width>({{2, split<2>, "MLX 2-bit", {"pack-quantized 2-bit", "GPTQ 2-bit"}},
                          {3, split<3>, "MLX 3-bit", {"pack-quantized 3-bit", "GPTQ 3-bit"}},
                          {4,
                           split<4>,
                           "MLX 4-bit",
                           {"pack-quantized 4-bit", "GPTQ 4-bit", "AWQ 4-bit", "ParoQuant 4-bit"}},
                          {5, split<5>, "MLX 5-bit", {"pack-quantized 5-bit"}},
                          {6, split<6>, "MLX 6-bit", {"pack-quantized 6-bit"}},
                          {8, split<8>, "MLX 8-bit", {"pack-quantized 8-bit", "GPTQ 8-bit"}}});

const Width& width_of(int bits) {
  const auto* width = std::ranges::find(kWidths, bits, &Width::bits);
  assert(width != kWidths.end());
  return *width;
}

Codec bit_stream(std::string_view name, const Encoding& encoding) {
  const int scale_bytes = bytes_of(encoding.scalar);
  return {.name = name,
          .encoding = encoding,
          .span_bytes = {encoding.span * encoding.bits / 8, scale_bytes,
                         encoding.affine ? scale_bytes : 0},
          .split = width_of(encoding.bits).split};
}

}  // namespace

Codec mlx_affine(int bits, int group, Scalar scales) {
  assert(is_mlx_affine(bits, group));
  return bit_stream(width_of(bits).mlx_name,
                    {.bits = bits, .scalar = scales, .affine = true, .span = group});
}

Codec mlx_float(int bits, int group) {
  assert(is_mlx_float(bits, group));
  if (bits == 8) return bit_stream("MLX mxfp8", fp8(group, Scalar::e8m0).encoding);
  return bit_stream(group == 16 ? "MLX nvfp4" : "MLX mxfp4", fp4(group).encoding);
}

Codec fp4(int group) {
  assert(group == 16 || group == 32);
  return bit_stream(group == 16 ? "NVFP4" : "MXFP4",
                    {.bits = 4,
                     .scalar = group == 16 ? Scalar::e4m3 : Scalar::e8m0,
                     .span = group,
                     .codebook = &kE2m1});
}

Codec fp8(int span, Scalar scales) {
  return bit_stream("FP8", {.bits = 8, .scalar = scales, .span = span, .fp8 = true});
}

Codec integers(IntegerFormat format, int bits, int span, Scalar scales, bool centred) {
  // Other widths are too rare to be worth kernels of their own.
  const bool zeros = !centred || (bits != 4 && bits != 8) || span % 32 != 0;
  return bit_stream(
      width_of(bits).names.at(static_cast<std::size_t>(format)),
      {.bits = bits, .scalar = scales, .affine = zeros, .span = span, .zero_points = zeros});
}

}  // namespace headrace::quant
