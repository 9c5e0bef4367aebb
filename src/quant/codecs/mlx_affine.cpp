// A row's codes are one stream of bits, lowest first and with no padding. The scales and biases are
// tensors of their own.
#include <algorithm>
#include <cassert>

#include "quant/codecs.h"
#include "quant/codecs/blocks.h"

namespace headrace::quant {
namespace {

// The smallest group, and a whole number of bytes at every width.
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
  std::memcpy(out.biases, row[2], groups * bytes_of(encoding.scalar));
}

struct Width {
  int bits;
  std::string_view name;
  decltype(Codec::split) split;
};

constexpr std::array<Width, 6> kWidths = {{{2, "MLX 2-bit", split<2>},
                                           {3, "MLX 3-bit", split<3>},
                                           {4, "MLX 4-bit", split<4>},
                                           {5, "MLX 5-bit", split<5>},
                                           {6, "MLX 6-bit", split<6>},
                                           {8, "MLX 8-bit", split<8>}}};

}  // namespace

Codec mlx_affine(int bits, int group, Scalar scales) {
  assert(is_mlx_affine(bits, group));
  const Width& width = *std::ranges::find(kWidths, bits, &Width::bits);
  return {.name = width.name,
          .encoding = {.bits = bits, .scalar = scales, .affine = true, .span = group},
          .span_bytes = {group * bits / 8, bytes_of(scales), bytes_of(scales)},
          .split = width.split};
}

}  // namespace headrace::quant
