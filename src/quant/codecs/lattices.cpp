// IQ1, IQ2 and IQ3. A block has 256 weights, which are points of a lattice and flags.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"
#include "quant/codecs/lattice_tables.h"

namespace headrace::quant {
namespace {

template <int kPointSize, int kIndexBits>
constexpr auto read_table(std::string_view text) {
  constexpr std::uint32_t kLevels = kPointSize == 8 ? 3 : 8;
  std::array<std::uint32_t, 1 << kIndexBits> points{};
  std::size_t done = 0;
  for (const char character : text) {
    if (character == '\n') continue;
    auto digits = static_cast<std::uint32_t>(character - '*');
    for (int i = 0; i < kPointSize / 2; ++i, ++done, digits /= kLevels) {
      points[done / kPointSize] |= digits % kLevels << (done % 4 * 8 + done % kPointSize / 4 * 4);
    }
  }
  return points;
}

constexpr auto kIq1Points = read_table<8, 11>(lattice_tables::kIq1);
constexpr auto kIq2XxsPoints = read_table<8, 8>(lattice_tables::kIq2Xxs);
constexpr auto kIq2XsPoints = read_table<8, 9>(lattice_tables::kIq2Xs);
constexpr auto kIq2SPoints = read_table<8, 10>(lattice_tables::kIq2S);
constexpr auto kIq3XxsPoints = read_table<4, 8>(lattice_tables::kIq3Xxs);
constexpr auto kIq3SPoints = read_table<4, 9>(lattice_tables::kIq3S);

// IQ1's levels are -1, 0 and 1, moved up by an eighth, or with the flag down. Other flags are
// signs.
constexpr Codebook kIq1Levels{{-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7}, 0.125F};
constexpr Codebook kIq2Levels{{8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43}, 0.125F};
constexpr Codebook kIq3XxsLevels{
    {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}, 0.25F};
constexpr Codebook kIq3SLevels{{1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}, 1};

using Eight = std::uint16_t __attribute__((vector_size(16)));
using EightBytes = std::uint8_t __attribute__((vector_size(8)));

Eight eight_bytes(const std::byte* from) {
  return __builtin_convertvector(load<EightBytes>(from), Eight);
}

// The low four fields of each of two 16-bit words.
template <int kWidth>
Eight eight_fields(std::uint16_t first, std::uint16_t second) {
  // Not every CPU can shift each lane by its own count, but all can multiply.
  constexpr auto kUp = [](int i) { return static_cast<std::uint16_t>(1 << (16 - kWidth * i)); };
  constexpr Eight kToTop{kUp(1), kUp(2), kUp(3), kUp(4), kUp(1), kUp(2), kUp(3), kUp(4)};
  return Eight{first, first, first, first, second, second, second, second} * kToTop >>
         (16 - kWidth);
}

// Eight fields in a row.
template <int kWidth>
Eight eight_fields(const std::byte* from) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, from, kWidth);
  return eight_fields<kWidth>(bits, bits >> 4 * kWidth);
}

// Writes the parts of one block, eight at a time. `at` counts in eights.
class BlockParts {
 public:
  BlockParts(const Encoding& encoding, const RowParts& out, std::size_t span)
      : scale_(out.scales + span * sizeof(Half)),
        steps_(out.scale_steps + span * (encoding.subgroup == 16 ? 16 : 8)),
        points_(out.points + span * (encoding.lattice->point_size == 4 ? 8 : 4) * sizeof(Eight)),
        flags_(out.flags + span * 32) {}

  void scale(Half value) const { store(scale_, value); }
  void steps(std::size_t at, Eight values) const { store(steps_ + 8 * at, narrow(2 * values + 1)); }
  void points(std::size_t at, Eight indices) const { store(points_ + at * sizeof(Eight), indices); }
  void flags(std::size_t at, Eight octets) const { store(flags_ + 8 * at, narrow(octets)); }

  // The eighth flag makes their number even.
  void seven_flags(std::size_t at, Eight octets) const {
    Eight parity = octets ^ octets << 4;
    parity ^= parity << 2;
    parity ^= parity << 1;
    flags(at, octets | (parity & 128));
  }

  // From a word for each 32 weights: four times seven flags, and above them the step.
  void flags_and_steps(const std::byte* words, std::size_t stride) const {
    Eight tops{};
    for (std::size_t at = 0; at < 4; ++at) {
      Words pair{};
      for (std::size_t i = 0; i < 2; ++i) {
        pair[i] = load<std::uint32_t>(words + (2 * at + i) * stride);
        tops[2 * at + i] = pair[i] >> 28;
      }
      pair = (pair & 0x3fff) | (pair >> 14 & 0x3fff) << 32;
      seven_flags(at,
                  std::bit_cast<Eight>((pair & 0x7f0000007fU) | (pair >> 7 & 0x7f0000007fU) << 16));
    }
    steps(0, tops);
  }

 private:
  static EightBytes narrow(Eight values) { return __builtin_convertvector(values, EightBytes); }

  std::byte* scale_;
  std::int8_t* steps_;
  std::byte* points_;
  std::uint8_t* flags_;
};

constexpr Lattice kIq1S{.point_size = 8,
                        .index_bits = 11,
                        .flag_run = 32,
                        .even_flags = false,
                        .step_bits = 3,
                        .points = kIq1Points.data()};

// The scale, the indices' low bytes, then for each 32 weights their high bits, the step and the
// flag.
void split_iq1_s(const std::byte* block, BlockParts out) {
  out.scale(load<Half>(block));
  const auto rest = load<Eight>(block + 34);
  out.steps(0, rest >> 12 & 7);
  for (std::size_t at = 0; at < 4; ++at) {
    const std::uint16_t first = rest[2 * at];
    const std::uint16_t second = rest[2 * at + 1];
    out.points(at, eight_bytes(block + 2 + 8 * at) | eight_fields<3>(first, second) << 8);
    out.flags(at, -(Eight{first, first, first, first, second, second, second, second} >> 15));
  }
}

constexpr Lattice kIq1M{.point_size = 8,
                        .index_bits = 11,
                        .flag_run = 8,
                        .even_flags = false,
                        .step_bits = 3,
                        .points = kIq1Points.data()};

// The indices' low bytes, a nibble each for their high bits and flag, then four words that each
// hold four steps and a nibble of the scale.
void split_iq1_m(const std::byte* block, BlockParts out) {
  for (std::size_t at = 0; at < 4; ++at) {
    const Eight rest = eight_fields<4>(block + 32 + 4 * at);
    out.points(at, eight_bytes(block + 8 * at) | (rest & 7) << 8);
    out.flags(at, -(rest >> 3));
  }
  const auto words = load<std::array<std::uint16_t, 4>>(block + 48);
  out.steps(0, eight_fields<3>(words[0], words[1]));
  out.steps(1, eight_fields<3>(words[2], words[3]));
  out.scale(words[0] >> 12 | words[1] >> 12 << 4 | words[2] >> 12 << 8 | words[3] >> 12 << 12);
}

constexpr Lattice kIq2Xxs{.point_size = 8,
                          .index_bits = 8,
                          .flag_run = 1,
                          .even_flags = true,
                          .step_bits = 4,
                          .points = kIq2XxsPoints.data()};

// The scale, then for each 32 weights four indices and a word of signs.
void split_iq2_xxs(const std::byte* block, BlockParts out) {
  out.scale(load<Half>(block));
  for (std::size_t at = 0; at < 4; ++at) {
    const std::array indices{load<std::uint32_t>(block + 2 + 16 * at),
                             load<std::uint32_t>(block + 10 + 16 * at)};
    out.points(at, eight_bytes(reinterpret_cast<const std::byte*>(indices.data())));
  }
  out.flags_and_steps(block + 6, 8);
}

constexpr Lattice kIq2Xs{.point_size = 8,
                         .index_bits = 9,
                         .flag_run = 1,
                         .even_flags = true,
                         .step_bits = 4,
                         .points = kIq2XsPoints.data()};

// The scale, 16 bits of index and signs for each point, then the steps.
void split_iq2_xs(const std::byte* block, BlockParts out) {
  out.scale(load<Half>(block));
  for (std::size_t at = 0; at < 4; ++at) {
    const auto both = load<Eight>(block + 2 + 16 * at);
    out.points(at, both & 511);
    out.seven_flags(at, both >> 9);
  }
  for (std::size_t at = 0; at < 2; ++at) out.steps(at, eight_fields<4>(block + 66 + 4 * at));
}

constexpr Lattice kIq2S{.point_size = 8,
                        .index_bits = 10,
                        .flag_run = 1,
                        .even_flags = false,
                        .step_bits = 4,
                        .points = kIq2SPoints.data()};

// The scale, the indices' low bytes, the signs, the indices' high bits, then the steps.
void split_iq2_s(const std::byte* block, BlockParts out) {
  out.scale(load<Half>(block));
  for (std::size_t at = 0; at < 4; ++at) {
    out.points(at, eight_bytes(block + 2 + 8 * at) | eight_fields<2>(block + 66 + 2 * at) << 8);
    out.flags(at, eight_bytes(block + 34 + 8 * at));
  }
  for (std::size_t at = 0; at < 2; ++at) out.steps(at, eight_fields<4>(block + 74 + 4 * at));
}

constexpr Lattice kIq3Xxs{.point_size = 4,
                          .index_bits = 8,
                          .flag_run = 1,
                          .even_flags = true,
                          .step_bits = 4,
                          .points = kIq3XxsPoints.data()};

// The scale, the indices, then a word of signs for each 32 weights.
void split_iq3_xxs(const std::byte* block, BlockParts out) {
  out.scale(load<Half>(block));
  for (std::size_t at = 0; at < 8; ++at) out.points(at, eight_bytes(block + 2 + 8 * at));
  out.flags_and_steps(block + 66, 4);
}

constexpr Lattice kIq3S{.point_size = 4,
                        .index_bits = 9,
                        .flag_run = 1,
                        .even_flags = false,
                        .step_bits = 4,
                        .points = kIq3SPoints.data()};

// The scale, the indices' low bytes, their ninth bits, the signs, then the steps.
void split_iq3_s(const std::byte* block, BlockParts out) {
  out.scale(load<Half>(block));
  for (std::size_t at = 0; at < 8; ++at) {
    out.points(at, eight_bytes(block + 2 + 8 * at) | eight_fields<1>(block + 66 + at) << 8);
  }
  for (std::size_t at = 0; at < 4; ++at) out.flags(at, eight_bytes(block + 74 + 8 * at));
  out.steps(0, eight_fields<4>(block + 106));
}

template <int kBlockBytes, void (*kSplitBlock)(const std::byte*, BlockParts)>
Codec lattice_codec(std::string_view name, const Lattice& lattice, const Codebook& levels,
                    int subgroup) {
  const auto split = [](const Encoding& encoding, const PlaneRows& row, int spans,
                        const RowParts& out) {
    for (std::size_t span = 0; span < static_cast<std::size_t>(spans); ++span) {
      kSplitBlock(row[0] + span * kBlockBytes, BlockParts(encoding, out, span));
    }
  };
  return {.name = name,
          .encoding = {.bits = 4,
                       .scalar = Scalar::f16,
                       .span = 256,
                       .subgroup = subgroup,
                       .codebook = &levels,
                       .lattice = &lattice},
          .span_bytes = {kBlockBytes},
          .split = split};
}

}  // namespace

Codec iq1_s() { return lattice_codec<50, split_iq1_s>("IQ1_S", kIq1S, kIq1Levels, 32); }
Codec iq1_m() { return lattice_codec<56, split_iq1_m>("IQ1_M", kIq1M, kIq1Levels, 16); }
Codec iq2_xxs() { return lattice_codec<66, split_iq2_xxs>("IQ2_XXS", kIq2Xxs, kIq2Levels, 32); }
Codec iq2_xs() { return lattice_codec<74, split_iq2_xs>("IQ2_XS", kIq2Xs, kIq2Levels, 16); }
Codec iq2_s() { return lattice_codec<82, split_iq2_s>("IQ2_S", kIq2S, kIq2Levels, 16); }
Codec iq3_xxs() { return lattice_codec<98, split_iq3_xxs>("IQ3_XXS", kIq3Xxs, kIq3XxsLevels, 32); }
Codec iq3_s() { return lattice_codec<110, split_iq3_s>("IQ3_S", kIq3S, kIq3SLevels, 32); }

}  // namespace headrace::quant
