// IQ1, IQ2 and IQ3. A block has 256 weights, which are points of a lattice and flags.
#include "quant/codecs.h"
#include "quant/codecs/blocks.h"
#include "quant/codecs/lattice_tables.h"

namespace headrace::quant {
namespace {

constexpr std::size_t kRuns = 8;     // Of 32 weights, in a block.
constexpr std::size_t kOctets = 32;  // Of 8 weights.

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

// Writes the parts of one block.
class BlockParts {
 public:
  BlockParts(const Encoding& encoding, const RowParts& out, std::size_t span)
      : scale_(out.scales + span * sizeof(Half)),
        steps_(out.scale_steps + span * (encoding.subgroup == 16 ? 16 : 8)),
        points_(out.points +
                span * (encoding.lattice->point_size == 4 ? 64 : 32) * sizeof(std::uint16_t)),
        flags_(out.flags + span * kOctets) {}

  void scale(Half value) const { store(scale_, value); }
  void step(std::size_t at, unsigned value) const {
    steps_[at] = static_cast<std::int8_t>(2 * value + 1);
  }
  void point(std::size_t at, unsigned index) const {
    store(points_ + at * sizeof(std::uint16_t), static_cast<std::uint16_t>(index));
  }
  void flags(std::size_t octet, unsigned bits) const {
    flags_[octet] = static_cast<std::uint8_t>(bits);
  }
  // The eighth flag makes their number even.
  void seven_flags(std::size_t octet, unsigned bits) const {
    flags(octet, (bits & 127) | __builtin_parity(bits & 127) << 7);
  }
  // Four times seven flags, and above them the run's step.
  void flags_and_step(std::size_t run, std::uint32_t word) const {
    for (std::size_t i = 0; i < 4; ++i) seven_flags(run * 4 + i, word >> 7 * i);
    step(run, word >> 28);
  }

 private:
  std::byte* scale_;
  std::int8_t* steps_;
  std::byte* points_;
  std::uint8_t* flags_;
};

unsigned byte_at(const std::byte* bytes, std::size_t index) { return nth_field(bytes, 8, index); }

constexpr Lattice kIq1S{.point_size = 8,
                        .index_bits = 11,
                        .flag_run = 32,
                        .even_flags = false,
                        .step_bits = 3,
                        .points = kIq1Points.data()};

// The scale, the indices' low bytes, then for each run their high bits, the step and the flag.
void split_iq1_s(const std::byte* block, BlockParts out) {
  out.scale(load<Half>(block));
  for (std::size_t run = 0; run < kRuns; ++run) {
    const unsigned rest = load<std::uint16_t>(block + 34 + 2 * run);
    out.step(run, rest >> 12 & 7);
    for (std::size_t i = 0; i < 4; ++i) {
      out.point(run * 4 + i, byte_at(block + 2, run * 4 + i) | (rest >> 3 * i & 7) << 8);
      out.flags(run * 4 + i, (rest >> 15) * 0xff);
    }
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
  for (std::size_t octet = 0; octet < kOctets; ++octet) {
    const unsigned rest = nth_field(block + 32, 4, octet);
    out.point(octet, byte_at(block, octet) | (rest & 7) << 8);
    out.flags(octet, (rest >> 3) * 0xff);
  }
  unsigned scale = 0;
  for (std::size_t word = 0; word < 4; ++word) {
    const unsigned steps = load<std::uint16_t>(block + 48 + 2 * word);
    for (std::size_t i = 0; i < 4; ++i) out.step(word * 4 + i, steps >> 3 * i & 7);
    scale |= steps >> 12 << 4 * word;
  }
  out.scale(static_cast<Half>(scale));
}

constexpr Lattice kIq2Xxs{.point_size = 8,
                          .index_bits = 8,
                          .flag_run = 1,
                          .even_flags = true,
                          .step_bits = 4,
                          .points = kIq2XxsPoints.data()};

// The scale, then for each run four indices and a word of signs.
void split_iq2_xxs(const std::byte* block, BlockParts out) {
  out.scale(load<Half>(block));
  for (std::size_t run = 0; run < kRuns; ++run) {
    for (std::size_t i = 0; i < 4; ++i) out.point(run * 4 + i, byte_at(block + 2, run * 8 + i));
    out.flags_and_step(run, load<std::uint32_t>(block + 6 + run * 8));
  }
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
  for (std::size_t octet = 0; octet < kOctets; ++octet) {
    const unsigned both = load<std::uint16_t>(block + 2 + 2 * octet);
    out.point(octet, both & 511);
    out.seven_flags(octet, both >> 9);
  }
  for (std::size_t i = 0; i < 2 * kRuns; ++i) out.step(i, nth_field(block + 66, 4, i));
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
  for (std::size_t octet = 0; octet < kOctets; ++octet) {
    out.point(octet, byte_at(block + 2, octet) | nth_field(block + 66, 2, octet) << 8);
    out.flags(octet, byte_at(block + 34, octet));
  }
  for (std::size_t i = 0; i < 2 * kRuns; ++i) out.step(i, nth_field(block + 74, 4, i));
}

constexpr Lattice kIq3Xxs{.point_size = 4,
                          .index_bits = 8,
                          .flag_run = 1,
                          .even_flags = true,
                          .step_bits = 4,
                          .points = kIq3XxsPoints.data()};

// The scale, the indices, then a word of signs for each run.
void split_iq3_xxs(const std::byte* block, BlockParts out) {
  out.scale(load<Half>(block));
  for (std::size_t i = 0; i < 2 * kOctets; ++i) out.point(i, byte_at(block + 2, i));
  for (std::size_t run = 0; run < kRuns; ++run) {
    out.flags_and_step(run, load<std::uint32_t>(block + 66 + 4 * run));
  }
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
  for (std::size_t run = 0; run < kRuns; ++run) {
    const unsigned high = byte_at(block + 66, run);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < 8; ++i) {
      out.point(run * 8 + i, byte_at(block + 2, run * 8 + i) | (high >> i & 1) << 8);
    }
    out.step(run, nth_field(block + 106, 4, run));
  }
  for (std::size_t octet = 0; octet < kOctets; ++octet)
    out.flags(octet, byte_at(block + 74, octet));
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
