#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>

#include "base/error.h"
#include "convert/affine.h"
#include "convert/allocation.h"
#include "quant/codecs.h"

namespace headrace::convert {
namespace {

constexpr int kColumns = 256;

quant::EncodedMatrix as_matrix(const std::vector<float>& weights) {
  const auto bytes = std::as_bytes(std::span(weights));
  return {.codec = quant::plain(quant::Scalar::f32),
          .rows = static_cast<int>(weights.size()) / kColumns,
          .columns = kColumns,
          .planes = {{{std::make_shared<MemorySource>(std::vector(bytes.begin(), bytes.end()))}}}};
}

double error_of(const std::vector<float>& weights, const std::vector<float>& rounded,
                const Importance& importance) {
  double error = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    error += importance[i % kColumns] * std::pow(weights[i] - rounded[i], 2);
  }
  return error;
}

// The textbook way, with scales in full precision.
std::vector<float> from_lowest_to_highest(std::vector<float> weights, Format format) {
  for (auto group = weights.begin(); group != weights.end(); group += format.group) {
    const float low = *std::min_element(group, group + format.group);
    const float step = (*std::max_element(group, group + format.group) - low) /
                       static_cast<float>((1 << format.bits) - 1);
    std::transform(group, group + format.group, group,
                   [&](float weight) { return low + step * std::round((weight - low) / step); });
  }
  return weights;
}

TEST(Quantiser, BeatsPlainRoundingAndKnowsItsError) {
  ThreadPool pool(1);
  const Quantiser quantiser{quant::Scalar::f16, pool};
  std::mt19937 random(1);
  std::vector<float> weights(16 * kColumns);
  for (float& weight : weights) weight = 0.02F * std::student_t_distribution<float>(5)(random);
  const quant::EncodedMatrix source = as_matrix(weights);
  for (const float spread : {0.01F, 1.0F, 5.0F}) {
    Importance importance(kColumns);
    for (float& column : importance) column = std::lognormal_distribution<float>(0, spread)(random);
    for (const Format format : formats_for(kColumns)) {
      SCOPED_TRACE(testing::Message() << format.bits << '/' << format.group << ' ' << spread);
      const double error = error_of(
          weights, quant::dequantise(quantiser.matrix(source, format, importance)), importance);
      EXPECT_LT(error, error_of(weights, from_lowest_to_highest(weights, format), importance));
      double foreseen = 0;
      quantiser.add_errors(source, importance, {&format, 1}, {&foreseen, 1});
      EXPECT_NEAR(foreseen / error, 1, 0.01);
    }
  }
}

TEST(Quantiser, TakesGroupsWithNoRangeAndRefusesWhatIsNoWeight) {
  ThreadPool pool(1);
  for (const quant::Scalar type : {quant::Scalar::f16, quant::Scalar::bf16}) {
    const Quantiser quantiser{type, pool};
    for (const float value : {0.0F, -0.375F, 1e-38F}) {
      std::vector<float> weights(kColumns, value);
      weights[200] = 0;
      const auto rounded = quant::dequantise(quantiser.matrix(as_matrix(weights), {4, 64}, {}));
      for (int i = 0; i < kColumns; ++i) ASSERT_NEAR(rounded[i], weights[i], 0.002) << value;
    }
    for (const float value : {NAN, INFINITY, 1e20F}) {
      EXPECT_THROW(quantiser.quantise(as_matrix(std::vector(kColumns, value)), {4, 64}, {}), Error);
    }
  }
}

TEST(Allocation, FitsAndIsNearTheBestThatAnExhaustiveSearchFinds) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 10; ++trial) {
    std::vector<std::vector<Offer>> offers(40);
    std::uint64_t budget = 0;
    for (std::vector<Offer>& list : offers) {
      const std::uint64_t size = 1 + random() % 4;
      const double harm = std::lognormal_distribution<double>(0, 2)(random);
      for (const int bits : {4, 2, 8, 3, 6, 5})
        list.push_back({size * bits, harm / std::pow(4, bits)});
      budget += size * (3 + trial % 3);
    }
    std::vector<double> best(budget + 1, 0);  // By the bytes allowed.
    for (const std::vector<Offer>& list : offers) {
      std::vector<double> next(best.size(), INFINITY);
      for (const auto& [bytes, divergence] : list) {
        for (std::size_t i = bytes; i <= budget; ++i)
          next[i] = std::min(next[i], best[i - bytes] + divergence);
      }
      best = next;
    }
    Offer total;
    for (std::size_t i = 0; const std::size_t chosen : allocate(offers, budget)) {
      total.bytes += offers[i][chosen].bytes;
      total.divergence += offers[i++][chosen].divergence;
    }
    EXPECT_LE(total.bytes, budget);
    EXPECT_LE(total.divergence, 1.03 * best[budget]);
  }
}

}  // namespace
}  // namespace headrace::convert
