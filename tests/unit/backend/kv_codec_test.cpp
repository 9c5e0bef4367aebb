// The quantised KV types against the formulas of docs/exactness.md, written out as plain loops.
#include "backend/cpu/kv_codec.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/half.h"
#include "support/random_model.h"
#include "unit/backend/all_kernels.h"

namespace headrace::backend::cpu {
namespace {

using testing::Random;
using Floats = std::vector<float>;
using Rows = std::vector<Floats>;

void turn(KvSide side, bool back, float* x, int size) {
  const auto flip = [&] {
    RotationSigns signs(side);
    for (int i = 0; i < size; ++i) x[i] *= signs.next() / std::sqrt(static_cast<float>(size));
  };
  if (!back) flip();
  for (int distance = 1; distance < size; distance *= 2) {
    for (int i = 0; i < size; ++i) {
      if ((i & distance) != 0) continue;
      const float sum = x[i] + x[i + distance];
      x[i + distance] = x[i] - x[i + distance];
      x[i] = sum;
    }
  }
  if (back) flip();
}

Floats rotated(KvSide side, Floats x, bool back = false) {
  const int width = round_up(static_cast<int>(x.size()), 32);
  const int window = static_cast<int>(std::bit_floor(static_cast<unsigned>(width)));
  x.resize(width);
  turn(side, back, x.data() + (back ? width - window : 0), window);
  if (width > window) turn(side, back, x.data() + (back ? 0 : width - window), window);
  return x;
}

struct Stored {
  std::vector<int> levels;
  Floats scales;
};

void add_scale(float scale, Stored& stored) {
  stored.scales.push_back(f16_to_float(float_to_f16(std::clamp(scale, -65504.0F, 65504.0F))));
}

void store_turbo(const KvFormat& format, const Floats& y, Stored& stored) {
  const int width = static_cast<int>(y.size());
  const float squares = kReferenceKernels.sum_squares(y.data(), width);
  const float gain = squares > 0 ? format.unit * std::sqrt(static_cast<float>(width) / squares) : 0;
  int level_squares = 0;
  for (const float value : y) {
    const double size = std::abs(value) * gain;
    const std::int8_t* level = format.levels.data() + (1 << (format.bits - 1));
    const std::int8_t* last = format.levels.data() + (1 << format.bits) - 1;
    while (level != last && level[1] - size < size - level[0]) ++level;
    stored.levels.push_back(value < 0 ? -*level : *level);
    level_squares += *level * *level;
  }
  add_scale(std::sqrt(squares / static_cast<float>(level_squares)), stored);
}

void store_block(int bits, const float* y, Stored& stored) {
  const float peak =
      *std::max_element(y, y + 32, [](float a, float b) { return std::abs(a) < std::abs(b); });
  const float scale = bits == 8 ? std::abs(peak) / 127 : peak / -8;
  for (int i = 0; i < 32; ++i) {
    const float x = scale == 0 ? 0 : y[i] * (1 / scale);
    stored.levels.push_back(bits == 8 ? static_cast<int>(std::round(x))
                                      : std::min(15, static_cast<int>(x + 8.5F)) - 8);
  }
  add_scale(scale, stored);
}

Stored written_store(KvType type, KvSide side, const Floats& head) {
  const KvFormat format = format_of(type);
  const Floats y = rotated(side, head);
  Stored stored;
  if (format.turbo()) {
    store_turbo(format, y, stored);
  } else {
    for (std::size_t i = 0; i < y.size(); i += 32) store_block(format.bits, &y[i], stored);
  }
  return stored;
}

Floats written_scores(const std::vector<Stored>& keys, const Floats& query) {
  const Floats y = rotated(KvSide::keys, query);
  float peak = 0;
  for (const float value : y) peak = std::max(peak, std::abs(value));
  std::vector<std::int64_t> narrow;
  for (const float value : y) narrow.push_back(std::llrint(value * (16383 / peak)));
  Floats scores;
  for (const Stored& key : keys) {
    const auto group = std::ssize(y) / std::ssize(key.scales);
    float score = 0;
    for (int g = 0; g < std::ssize(key.scales); ++g) {
      const std::int64_t* first = narrow.data() + g * group;
      const auto sum = std::inner_product(first, first + group, &key.levels[g * group], 0LL);
      score = std::fma(static_cast<float>(sum), key.scales[g], score);
    }
    scores.push_back(score * (peak / 16383));
  }
  return scores;
}

Floats written_sum(const std::vector<Stored>& values, const Floats& weights) {
  const int tokens = static_cast<int>(values.size());
  const int width = static_cast<int>(values[0].levels.size());
  const int group = width / static_cast<int>(values[0].scales.size());
  float peak = 0;
  for (int t = 0; t < tokens; ++t) {
    for (const float scale : values[t].scales) peak = std::max(peak, std::abs(weights[t] * scale));
  }
  std::vector<std::int64_t> sums(width);
  for (int t = 0; t < tokens && peak > 0; ++t) {
    const double share = weights[t] * (32767 / peak);
    for (int first = 0; first < width; first += group) {
      const std::int64_t narrow = std::llrint(share * values[t].scales[first / group]);
      for (int i = first; i < first + group; ++i) sums[i] += narrow * values[t].levels[i];
    }
  }
  Floats sum;
  for (const std::int64_t exact : sums) sum.push_back(static_cast<float>(exact) * (peak / 32767));
  return rotated(KvSide::values, sum, true);
}

// One side of one head in a page, whose slots from `first` hold `heads` and whose others hold junk.
class Page {
 public:
  Page(KvType type, KvSide side, const Kernels& kernels, int first, const Rows& heads)
      : codec_(make_kv_codec(type, side, static_cast<int>(heads[0].size()), kernels)),
        bytes_(codec_->bytes()),
        first_(first),
        end_(first + static_cast<int>(heads.size())) {
    Random random(end_);
    // Half of the bytes are all ones, which makes many NaNs.
    for (std::byte& byte : bytes_) byte = static_cast<std::byte>(random.bits() | -random.below(2));
    for (int slot = first; slot < end_; ++slot) {
      codec_->store(heads[slot - first].data(), slot, bytes_.data());
    }
  }

  Rows scores(Rows queries) const {
    for (Floats& query : queries) {
      if (codec_->prepared_width() == 0) break;
      Floats prepared(codec_->prepared_width());
      codec_->prepare(query.data(), prepared.data());
      query = std::move(prepared);
    }
    Rows found = multiply(queries, kPageTokens);
    for (Floats& row : found) row = Floats(row.begin() + first_, row.begin() + end_);
    return found;
  }

  Rows sums(Rows weights) const {
    for (Floats& row : weights) {
      row.insert(row.begin(), first_, 0);
      row.resize(kPageTokens);
    }
    Rows found = multiply(weights, round_up(codec_->sum_width(), kLanes));
    for (Floats& row : found) {
      codec_->finish(row.data());
      row.resize(codec_->sum_width());
    }
    return found;
  }

 private:
  Rows multiply(const Rows& rows, int width) const {
    Rows found(rows.size(), Floats(width));
    Rows room(rows.size(), Floats(narrowed_width(kPageTokens)));
    std::vector<const void*> inputs;
    std::vector<float*> outputs;
    std::vector<void*> scratch;
    for (std::size_t r = 0; r < rows.size(); ++r) {
      inputs.push_back(rows[r].data());
      outputs.push_back(found[r].data());
      scratch.push_back(room[r].data());
    }
    codec_->multiply({bytes_.data(), first_, end_, static_cast<int>(rows.size()), inputs.data(),
                      outputs.data(), scratch.data()});
    return found;
  }

  std::unique_ptr<KvCodec> codec_;
  std::vector<std::byte> bytes_;
  int first_;
  int end_;
};

class Quantised : public ::testing::TestWithParam<KvType> {
 protected:
  Rows rows(int count, int size, float low = -1) {
    Rows made(count);
    for (Floats& row : made) row = random_.floats(size, low, 1);
    return made;
  }

  void expect_written_bits(int first, const Rows& keys, const Rows& values, const Rows& queries,
                           const Rows& weights) const {
    const KvType type = GetParam();
    std::vector<Stored> stored_keys, stored_values;
    for (const Floats& key : keys) stored_keys.push_back(written_store(type, KvSide::keys, key));
    for (const Floats& value : values) {
      stored_values.push_back(written_store(type, KvSide::values, value));
    }
    Rows scores, sums;
    for (const Floats& query : queries) scores.push_back(written_scores(stored_keys, query));
    for (const Floats& row : weights) sums.push_back(written_sum(stored_values, row));
    for (const Kernels* kernels : all_kernels()) {
      SCOPED_TRACE(::testing::Message() << kernels->name << ", size " << keys[0].size() << ", "
                                        << queries.size() << " rows, " << keys.size() << " tokens");
      EXPECT_TRUE(Page(type, KvSide::keys, *kernels, first, keys).scores(queries) == scores);
      EXPECT_TRUE(Page(type, KvSide::values, *kernels, first, values).sums(weights) == sums);
    }
  }

  Random random_{5};
};

TEST_P(Quantised, KernelsGiveTheWrittenBitsAtEveryRowCountAndSize) {
  for (int count = 1; const int size : {256, 2, 18, 64, 80, 128, 160, 33, 64, 32, 64}) {
    const int first = random_.below(2) * random_.below(kPageTokens);
    const int tokens = count == 4 ? kPageTokens - first : 1 + random_.below(kPageTokens - first);
    expect_written_bits(first, rows(tokens, size), rows(tokens, size), rows(count, size),
                        rows(count, tokens, 0));
    count += count < 9 ? 1 : 16;
  }
}

TEST_P(Quantised, SumsHoldTheirExtremes) {
  // Heads that are flat once rotated have every level, and the query every value, at its peak.
  const auto flat = [](KvSide side, int size) { return rotated(side, Floats(size, 3), true); };
  const Rows widest{flat(KvSide::keys, 1024)};
  expect_written_bits(0, widest, {flat(KvSide::values, 1024)}, widest, {{1}});
  const Rows values(kPageTokens, flat(KvSide::values, 32));
  expect_written_bits(0, values, values, rows(1, 32), {Floats(kPageTokens, 1)});
}

TEST_P(Quantised, ZeroTinyAndHugeHeadsStayFinite) {
  for (const float factor : {0.0F, 1e-9F, 1e-4F, 1e12F}) {
    Rows heads = rows(3, 64);
    for (float& value : heads[1]) value *= factor;
    expect_written_bits(7, heads, heads, rows(1, 64), {{0, 1, 0}, {1, 1e-28F, 1}});
  }
}

TEST_P(Quantised, ANanIsNotLost) {
  const Kernels& kernels = find_kernels("");
  const Rows sound = rows(2, 64);
  Rows damaged = sound;
  damaged[1][9] = NAN;
  const auto page = [&](KvSide side, const Rows& heads) {
    return Page(GetParam(), side, kernels, 0, heads);
  };
  EXPECT_TRUE(std::isnan(page(KvSide::keys, damaged).scores(sound)[0][1]));
  EXPECT_TRUE(std::isnan(page(KvSide::keys, sound).scores(damaged)[1][0]));
  EXPECT_TRUE(std::isnan(page(KvSide::values, damaged).sums({{1, 1}})[0][0]));
}

// Lloyd and Max's figures for a Gaussian. For ggml's types it is step^2 / 12, where the largest of
// 32 has a mean square of 5.7. Without the rotation the outliers would make it far worse.
TEST_P(Quantised, TheErrorIsWhatTheoryGives) {
  constexpr double kErrors[] = {0, 5.7 / (12 * 127 * 127), 5.7 / (12 * 8 * 8), 0.0095, 0.0345};
  const double expected = kErrors[static_cast<int>(GetParam())];
  Rows heads = rows(64, 256);
  Rows picks(heads.size(), Floats(heads.size()));
  for (std::size_t t = 0; t < heads.size(); ++t) {
    for (int i = 0; i < 256; i += 8) heads[t][i + random_.below(8)] *= 20;
    picks[t][t] = 1;
  }
  const Rows found = Page(GetParam(), KvSide::values, find_kernels(""), 0, heads).sums(picks);
  double error = 0, squares = 0;
  for (std::size_t t = 0; t < heads.size(); ++t) {
    for (int i = 0; i < 256; ++i) {
      error += std::pow(found[t][i] - heads[t][i], 2);
      squares += std::pow(heads[t][i], 2);
    }
  }
  EXPECT_NEAR(error / squares, expected, 0.2 * expected);
}

INSTANTIATE_TEST_SUITE_P(KvTypes, Quantised,
                         ::testing::Values(KvType::q8_0, KvType::q4_0, KvType::tq4, KvType::tq3),
                         [](const auto& tested) { return std::string(name_of(tested.param)); });

TEST(HalfValues, JunkBeforeTheFirstSlotIsNotRead) {
  Random random(3);
  const Rows heads{random.floats(18, -1, 1), random.floats(18, -1, 1)};
  const Rows weights(70, {0.5F, 1});
  const auto sums = [&](int first) {
    return Page(KvType::f16, KvSide::values, find_kernels(""), first, heads).sums(weights);
  };
  EXPECT_EQ(sums(101), sums(0));
}

}  // namespace
}  // namespace headrace::backend::cpu
