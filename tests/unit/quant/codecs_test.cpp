// The values that the GGUF codecs give are checked in tests/e2e/test_codecs.py.
#include "quant/codecs.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <random>
#include <vector>

#include "quant/encoded_matrix.h"

namespace headrace::quant {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

std::vector<std::byte> random_bytes(std::size_t count, std::mt19937& random) {
  std::vector<std::byte> bytes(count);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  return bytes;
}

std::vector<Codec> mlx_codecs() {
  std::vector<Codec> codecs;
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    for (const int group : {32, 64, 128}) codecs.push_back(mlx_affine(bits, group, Scalar::bf16));
  }
  return codecs;
}

std::vector<Codec> all_codecs() {
  std::vector<Codec> codecs = mlx_codecs();
  codecs.insert(codecs.end(), {plain(Scalar::f32),
                               plain(Scalar::f16),
                               plain(Scalar::bf16),
                               q4_0(),
                               q4_1(),
                               q5_0(),
                               q5_1(),
                               q8_0(),
                               q2_k(),
                               q3_k(),
                               q4_k(),
                               q5_k(),
                               q6_k(),
                               iq1_s(),
                               iq1_m(),
                               iq2_xxs(),
                               iq2_xs(),
                               iq2_s(),
                               iq3_xxs(),
                               iq3_s(),
                               iq4_nl(),
                               iq4_xs(),
                               mxfp4(),
                               nvfp4()});
  return codecs;
}

EncodedMatrix random_matrix(const Codec& codec, int rows, int blocks, std::mt19937& random) {
  EncodedMatrix matrix{
      .codec = codec, .rows = rows, .columns = blocks * codec.column_unit(), .planes = {}};
  for (int plane = 0; plane < kMaxPlanes; ++plane) {
    const std::size_t offset = random() % 16;
    const auto bytes = random_bytes(offset + rows * matrix.row_bytes(plane), random);
    matrix.planes[plane] = {std::make_shared<MemorySource>(bytes), offset};
  }
  return matrix;
}

// Random scales include NaNs, which compare equal only as bits.
std::vector<std::uint32_t> weight_bits(const EncodedMatrix& matrix) {
  std::vector<std::uint32_t> bits;
  for (const float weight : dequantise(matrix))
    bits.push_back(std::bit_cast<std::uint32_t>(weight));
  return bits;
}

TEST(MlxAffine, CodesAreOneStreamOfBitsLowestFirst) {
  std::mt19937 random(1);
  for (const Codec& codec : mlx_codecs()) {
    const EncodedMatrix matrix = random_matrix(codec, 1, 5, random);
    std::vector<std::byte> stream(matrix.row_bytes(0));
    matrix.planes[0].source->read(matrix.planes[0].offset, stream);
    std::vector<std::uint8_t> expected(matrix.columns);
    const std::size_t width = codec.encoding.bits;
    for (std::size_t bit = 0; bit < stream.size() * 8; ++bit) {
      expected[bit / width] |= (std::to_integer<int>(stream[bit / 8] >> bit % 8) & 1)
                               << bit % width;
    }

    RowReader reader;
    reader.read(matrix);
    const std::uint8_t* codes = reader.split(0).codes;
    EXPECT_EQ(std::vector(codes, codes + matrix.columns), expected) << codec.name;
  }
}

TEST(Codecs, CodesFitTheirWidthAndNothingElseIsWritten) {
  constexpr int kSpans = 4;
  constexpr std::uint8_t kUntouched = 0xa5;
  std::mt19937 random(2);
  for (const Codec& codec : all_codecs()) {
    SCOPED_TRACE(codec.name);
    const Encoding& encoding = codec.encoding;
    const int columns = kSpans * encoding.span;
    const int scales = kSpans * bytes_of(encoding.scalar);
    const int steps = encoding.subgroup == 0 ? 0 : columns / encoding.subgroup;
    const Lattice* lattice = encoding.lattice;
    const std::array sizes = {encoding.plain() || lattice != nullptr ? 0 : columns,
                              scales,
                              encoding.affine ? scales : 0,
                              steps,
                              encoding.affine ? steps : 0,
                              lattice == nullptr ? 0 : 2 * columns / lattice->point_size,
                              lattice == nullptr ? 0 : columns / 8};

    // Each part starts at an odd address.
    std::vector parts(sizes.size(), std::vector<std::uint8_t>(2048, kUntouched));
    const auto part = [&](int index) { return static_cast<void*>(parts[index].data() + 1); };
    const auto stored = random_bytes(1024, random);
    codec.split(encoding, {stored.data(), stored.data(), stored.data()}, kSpans,
                {static_cast<std::uint8_t*>(part(0)), static_cast<std::byte*>(part(1)),
                 static_cast<std::byte*>(part(2)), static_cast<std::int8_t*>(part(3)),
                 static_cast<std::int8_t*>(part(4)), static_cast<std::byte*>(part(5)),
                 static_cast<std::uint8_t*>(part(6))});

    for (int i = 0; i < sizes[0]; ++i) ASSERT_LT(parts[0][1 + i], 1 << encoding.bits);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      parts[i].erase(parts[i].begin() + 1, parts[i].begin() + 1 + sizes[i]);
      EXPECT_THAT(parts[i], Each(kUntouched));
    }
  }
}

TEST(EncodedMatrix, ASliceHasTheSameRows) {
  std::mt19937 random(3);
  for (const Codec& codec : all_codecs()) {
    const EncodedMatrix matrix = random_matrix(codec, 7, 3, random);
    const auto whole = weight_bits(matrix);
    const auto row = [&](std::ptrdiff_t index) { return whole.begin() + index * matrix.columns; };
    EXPECT_EQ(weight_bits(matrix.slice(1, 6).slice(2, 3)), std::vector(row(3), row(6)))
        << codec.name;
  }
}

TEST(EncodedMatrix, CountsTheBytesOfEveryPlane) {
  std::mt19937 random(4);
  EXPECT_EQ(random_matrix(q6_k(), 5, 2, random).stored_bytes(), 5U * 2 * 210);
  EXPECT_EQ(random_matrix(mlx_affine(3, 64, Scalar::f32), 5, 2, random).stored_bytes(),
            5U * 2 * (24 + 4 + 4));
}

TEST(RowReader, ServesOneCodecAfterAnother) {
  std::mt19937 random(5);
  RowReader reused;
  for (const Codec& codec : all_codecs()) {
    if (codec.encoding.plain() || codec.encoding.lattice != nullptr) continue;
    const EncodedMatrix matrix =
        random_matrix(codec, 2, 1 + static_cast<int>(random() % 6), random);
    const auto codes = [&](RowReader& reader) {
      reader.read(matrix);
      const std::uint8_t* first = reader.split(1).codes;
      return std::vector(first, first + matrix.columns);
    };
    RowReader fresh;
    EXPECT_EQ(codes(reused), codes(fresh)) << codec.name;
  }
}

TEST(LoadScalar, ReadsEachType) {
  const std::array bytes = {std::byte{0x00}, std::byte{0x3c}, std::byte{0x00}, std::byte{0xc0}};
  const auto both = [&](Scalar type) {
    return std::array{load_scalar(type, bytes.data(), 0), load_scalar(type, bytes.data(), 1)};
  };
  EXPECT_THAT(both(Scalar::f16), ElementsAre(1, -2));
  EXPECT_THAT(both(Scalar::bf16), ElementsAre(0x1p-7F, -2));
  EXPECT_EQ(load_scalar(Scalar::f32, bytes.data(), 0), -0x1.0078p1F);
}

}  // namespace
}  // namespace headrace::quant
