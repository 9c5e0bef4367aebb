#include "backend/cpu/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/random_model.h"

namespace headrace::backend::cpu {
namespace {

class Sampling : public ::testing::Test {
 protected:
  Sample draw() {
    request_.params = &params_;
    request_.history = history_;
    request_.allowed = allowed_;
    return sampler_.sample(logits_, request_);
  }

  // Draws with many seeds, and expects shares in proportion to `weights`.
  void expect_shares(std::vector<double> weights) {
    constexpr int kDraws = 20000;
    std::vector<int> counts(logits_.size());
    for (params_.seed = 0; params_.seed < kDraws; ++params_.seed) ++counts[draw().chosen.token];
    weights.resize(counts.size());
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (std::size_t token = 0; token < counts.size(); ++token) {
      const double p = weights[token] / total;
      EXPECT_NEAR(counts[token], p * kDraws, 4 * std::sqrt(kDraws * p * (1 - p)))
          << "token " << token;
    }
  }

  std::vector<float> logits_{std::log(0.4F), std::log(0.3F), std::log(0.15F), std::log(0.1F),
                             std::log(0.05F)};
  std::vector<Token> history_;
  std::vector<std::uint32_t> allowed_ = std::vector<std::uint32_t>(1000, ~0U);
  SamplingParams params_;
  SampleRequest request_;
  Sampler sampler_{find_kernels("")};
};

TEST_F(Sampling, FollowsTheDistribution) { expect_shares({40, 30, 15, 10, 5}); }

TEST_F(Sampling, Temperature) {
  params_.temperature = 0.5F;
  expect_shares({1600, 900, 225, 100, 25});
}

TEST_F(Sampling, AVetoChangesOnlyTheChoicesThatItNames) {
  params_.top_k = 2;
  const std::vector<Token> vetoed{1};
  const std::vector<Token> barred{0, 1};
  for (params_.seed = 0; params_.seed < 200; ++params_.seed) {
    request_.veto = {};
    const Token plain = draw().chosen.token;
    request_.veto = {.tokens = vetoed, .replacement = 4};
    EXPECT_EQ(draw().chosen.token, plain == 1 ? 4 : 0);
    request_.veto = {.tokens = vetoed, .barred = barred};
    const Sample again = draw();
    EXPECT_EQ(again.vetoed, plain == 1);
    EXPECT_TRUE(plain == 1 ? again.chosen.token / 2 == 1 : again.chosen.token == 0);
  }
}

TEST_F(Sampling, AVetoThatLeavesNothingIsVoid) {
  const std::vector<Token> all{0, 1, 2, 3, 4};
  request_.veto = {.tokens = all, .barred = all};
  EXPECT_FALSE(draw().vetoed);
}

TEST_F(Sampling, TopK) {
  params_.top_k = 2;
  expect_shares({40, 30});
}

TEST_F(Sampling, TopPKeepsTheTokenThatCrossesIt) {
  params_.top_p = 0.75F;
  expect_shares({40, 30, 15});
  params_.top_k = 3;  // Then the first two hold 82%.
  expect_shares({40, 30});
  params_.top_p = 0;
  expect_shares({1});
}

TEST_F(Sampling, MinP) {
  params_.min_p = 0.2F;
  expect_shares({40, 30, 15, 10});
}

TEST_F(Sampling, XtcSparesTheLeastLikelyOfTheTopChoices) {
  params_.xtc_threshold = 0.12F;
  params_.xtc_probability = 1;
  expect_shares({0, 0, 15, 10, 5});
  params_.xtc_probability = 0.3F;
  expect_shares({0.7 * 40, 0.7 * 30, 1.7 * 15, 1.7 * 10, 1.7 * 5});
  params_.xtc_threshold = 0.35F;
  expect_shares({40, 30, 15, 10, 5});
}

TEST_F(Sampling, BiasAndMask) {
  params_.logit_bias = {{0, -INFINITY}, {4, std::log(4.0F)}};
  allowed_ = {~2U};
  expect_shares({0, 0, 15, 10, 20});
}

TEST_F(Sampling, PresenceAndFrequencySeeOnlyTheReply) {
  history_ = {2, 0, 0, 1};
  request_.prompt_length = 1;
  params_.presence_penalty = std::log(2.0F);
  params_.frequency_penalty = std::log(3.0F);
  expect_shares({40.0 / 18, 30.0 / 6, 15, 10, 5});
}

TEST_F(Sampling, RepetitionSeesThePromptWithinItsWindow) {
  logits_ = {1, -1, 1, 1};
  history_ = {3, 0, 0, 1};
  request_.prompt_length = 3;
  params_.repetition_penalty = 2;
  params_.penalty_window = 3;
  expect_shares({std::exp(0.5), std::exp(-2), std::exp(1), std::exp(1)});
}

TEST_F(Sampling, GreedyTiesGoToTheLowerId) {
  logits_ = {0, 3, 1, 3};
  params_.temperature = 0;
  expect_shares({0, 1});
}

TEST_F(Sampling, NoiseIsKeyedOnSeedAndPosition) {
  const auto sequence = [&](std::uint64_t seed) {
    params_.seed = seed;
    std::vector<Token> drawn;
    for (history_.clear(); history_.size() < 40; history_.push_back(0))
      drawn.push_back(draw().chosen.token);
    return drawn;
  };
  const std::vector<Token> first = sequence(5);
  EXPECT_NE(sequence(6), first);
  EXPECT_EQ(sequence(5), first);
  EXPECT_LT(std::ranges::count(first, first[0]), 40);
}

TEST_F(Sampling, ScoresIgnoreTheOptions) {
  logits_ = testing::Random(2).floats(30011, -20, 10);
  params_.temperature = 3;
  params_.top_k = 700;
  params_.logit_bias = {{77, 1000}};
  request_.top_logprobs = kMaxTopLogprobs;
  const Sample sample = draw();

  double total = 0;
  for (const float logit : logits_) total += std::exp(double{logit});
  std::vector<Token> order(logits_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](Token token) { return std::pair(-logits_[token], token); });
  EXPECT_EQ(sample.chosen.token, 77);
  EXPECT_NEAR(sample.chosen.logprob, logits_[77] - std::log(total), 4e-6);
  ASSERT_EQ(sample.top_count, kMaxTopLogprobs);
  for (int i = 0; i < kMaxTopLogprobs; ++i) {
    EXPECT_EQ(sample.top()[i].token, order[i]);
    EXPECT_NEAR(sample.top()[i].logprob, logits_[order[i]] - std::log(total), 1e-6);
  }
}

TEST_F(Sampling, AbsurdOptionsStillGiveAnAllowedToken) {
  history_ = {0, 1, 1, 2};
  allowed_ = {0b10110};
  for (const float value : {1e-38F, 1e-6F, 3e38F}) {
    params_.temperature = params_.repetition_penalty = params_.min_p = value;
    params_.frequency_penalty = -value;
    params_.logit_bias = {{1, value}, {1, value}, {2, -INFINITY}, {4, -value}};
    EXPECT_NE(allowed_[0] >> draw().chosen.token & 1, 0) << value;
  }
}

TEST_F(Sampling, ReportsLogitsThatAreNotFinite) {
  logits_[3] = NAN;
  EXPECT_FALSE(draw().finite);
}

}  // namespace
}  // namespace headrace::backend::cpu
