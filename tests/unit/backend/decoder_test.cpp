// A row's bits depend on its sequence's tokens and on nothing else.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "support/random_model.h"
#include "unit/backend/all_kernels.h"
#include "unit/backend/rig.h"

namespace headrace::backend {
namespace {

using testing::Random;
using testing::Rig;

constexpr int kLength = 2 * kPageTokens + 45;

struct Case {
  const char* name;
  testing::RandomModel (*make)();
  std::uint64_t digest;
};

class Decoding : public ::testing::TestWithParam<Case> {
 protected:
  Rig rig(int threads, int rows, const cpu::Kernels& kernels = cpu::find_kernels("")) const {
    return {model_.architecture, model_.tensors, kernels, threads, rows};
  }
  std::vector<Token> tokens(int count) {
    return random_.tokens(count, model_.architecture.vocabulary);
  }

  static Row scored(int sequence, Token token, int index) {
    Row row = text_row(sequence, token, index, Role::reply);
    row.wants_logits = true;
    return row;
  }

  const testing::RandomModel model_ = GetParam().make();
  Random random_{11};
};

// The other tests show that results are right. This one shows that they have not moved: stored
// states are reusable only while it holds.
TEST_P(Decoding, BitsAreThoseOfThisArithmeticVersion) {
  static_assert(cpu::kArithmeticVersion == 1, "record the new version's digests");
  const auto samples = rig(1, 64).read(tokens(kLength), 64);
  ASSERT_TRUE(samples.back().finite);
  EXPECT_EQ(testing::digest(samples), GetParam().digest) << "raise kArithmeticVersion";
}

TEST_P(Decoding, BitsIgnoreInstructionSetThreadsAndChunks) {
  const std::vector<Token> text = tokens(kLength);
  const auto expected = rig(1, 1).read(text, 1);
  for (const cpu::Kernels* kernels : cpu::all_kernels()) {
    for (const auto& [threads, chunk] : {std::pair{3, 2}, std::pair{2, 300}}) {
      EXPECT_EQ(rig(threads, chunk, *kernels).read(text, chunk), expected)
          << kernels->name << ", threads " << threads << ", chunk " << chunk;
    }
  }
}

// Sequences share steps at random. Each ends its share with drafts, right for a while and then
// wrong, and now and then moves through a saved state.
TEST_P(Decoding, BitsIgnoreOtherSequencesDraftsAndSnapshots) {
  struct Stream {
    std::vector<Token> text;
    std::vector<Sample> expected;
    int done = 0;
    int accepted = 0;
  };
  std::array<Stream, Rig::kSequences> streams;
  for (Stream& stream : streams) {
    stream.text = tokens(kLength);
    stream.expected = rig(1, 128).read(stream.text, 128);
  }

  Rig shared = rig(3, 128);
  int checked = 0;
  while (std::ranges::all_of(streams, [](const Stream& s) { return s.done + 32 < kLength; })) {
    std::vector<Row> rows;
    std::vector<const Sample*> expected;
    for (int s = 0; s < Rig::kSequences; ++s) {
      Stream& stream = streams[s];
      const int firm = random_.below(2) * random_.below(24);
      const int drafts = random_.below(Rig::kTentativeRows + 1);
      stream.accepted = firm + drafts == 0 ? -1 : random_.below(drafts + 1);
      for (int i = 0; i < firm + drafts; ++i) {
        const int index = stream.done + i;
        const bool right = i < firm + stream.accepted;
        rows.push_back(scored(s, right ? stream.text[index] : tokens(1)[0], index));
        rows.back().tentative = i >= firm;
        rows.back().wants_logits = right && random_.below(3) > 0;
        if (rows.back().wants_logits) expected.push_back(&stream.expected[index]);
      }
      stream.done += firm + std::max(stream.accepted, 0);
    }
    for (std::size_t i = 0; const Sample& sample : shared.run(rows).samples) {
      ASSERT_EQ(sample, *expected[i++]);
      ++checked;
    }
    for (int s = 0; s < Rig::kSequences; ++s) {
      if (streams[s].accepted >= 0)
        shared.backend().accept(shared.sequence(s).state, streams[s].accepted);
    }

    StateId& first = shared.sequence(0).state;
    StateId& second = shared.sequence(1 + random_.below(2)).state;
    std::vector<std::byte> saved(shared.backend().footprint().snapshot);
    std::vector<std::byte> other = saved;
    shared.backend().save_state(first, saved);
    shared.backend().save_state(second, other);
    shared.backend().restore_state(first, other);
    shared.backend().restore_state(second, saved);
    std::swap(first, second);
  }
  EXPECT_GT(checked, kLength);
}

TEST_P(Decoding, AnEmbeddingStandsInForItsToken) {
  const std::vector<float> embedding = quant::dequantise(model_.tensors.embedding.slice(9, 1));
  Row row = scored(0, 0, 0);
  row.embedding = embedding;
  Rig one = rig(1, 1);
  const Sample sample = one.run({&row, 1}).samples[0];
  EXPECT_EQ(sample, one.read(std::array{9}, 1)[0]);
}

TEST_P(Decoding, HiddenStatesAreWhatTheHeadReads) {
  const std::vector<Token> text = tokens(3);
  std::vector<Row> rows{scored(0, text[0], 0), scored(0, text[1], 1), scored(0, text[2], 2)};
  rows[1].wants_logits = false;
  rows[1].wants_hidden = true;
  Rig one = rig(2, 3);
  const std::span<const float> returned = one.run(rows).hidden;
  ASSERT_EQ(returned.size(), model_.architecture.hidden);
  const std::vector<float> hidden(returned.begin(), returned.end());

  const auto logit = [&](Token token) {
    const std::vector<float> weights = quant::dequantise(model_.tensors.embedding.slice(token, 1));
    return std::inner_product(hidden.begin(), hidden.end(), weights.begin(), 0.0);
  };
  const Sample sample = one.read(text, 3)[1];
  for (const auto& [token, logprob] : sample.top()) {
    EXPECT_NEAR(logit(token) - logit(0), logprob - sample.chosen.logprob, 1e-4);
  }
}

TEST_P(Decoding, OnlyDistancesBetweenPositionsMatterOnEachAxis) {
  const std::vector<Token> text = tokens(4);
  const auto last_logprob = [&](int axis, int shift, int stretch) {
    std::vector<Row> rows;
    for (int i = 0; i < 4; ++i) {
      rows.push_back(scored(0, text[i], i));
      rows.back().position[axis] = shift + stretch * i;
    }
    return float{rig(1, 4).run(rows).samples.back().chosen.logprob};
  };
  const float plain = last_logprob(0, 0, 1);
  for (int axis = 0; axis < 3; ++axis) {
    EXPECT_NEAR(last_logprob(axis, 100000, 1), plain, 0.05);
    EXPECT_NE(last_logprob(axis, 0, 50), plain);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Models, Decoding,
    ::testing::Values(Case{"QuantisedMixture", testing::quantised_mixture, 1737565187767378841U},
                      Case{"RaggedDense", testing::ragged_dense, 14657941339261064213U}),
    [](const auto& tested) { return tested.param.name; });

}  // namespace
}  // namespace headrace::backend
