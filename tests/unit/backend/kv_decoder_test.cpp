// Under any KV types, a row's bits depend on its sequence's tokens and on nothing else.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "support/random_model.h"
#include "unit/backend/all_kernels.h"
#include "unit/backend/rig.h"

namespace headrace::backend {
namespace {

using testing::Rig;

constexpr int kLength = kPageTokens + 45;

struct Case {
  testing::RandomModel (*make)();
  KvTypes types;
  std::uint64_t digest;
  std::uint64_t page_digest;
};

class KvDecoding : public ::testing::TestWithParam<Case> {
 protected:
  Rig rig(int threads, int rows, const cpu::Kernels& kernels = cpu::find_kernels("")) const {
    return {model_.architecture, model_.tensors, kernels, threads, rows, kLength, GetParam().types};
  }

  Row scored(int sequence, int index) const {
    Row row = text_row(sequence, text_[index], index, Role::reply);
    row.wants_logits = true;
    return row;
  }

  // Fills every page with bytes of which half are all ones, which makes many NaNs.
  void soil(Rig& dirty) {
    std::vector<std::byte> junk(dirty.backend().footprint().kv_page);
    for (std::byte& byte : junk) byte = static_cast<std::byte>(random_.bits() | -random_.below(2));
    for (int page = 0; page < Rig::kSequences * pages_for(kLength); ++page) {
      dirty.backend().restore_page(page, junk);
    }
  }

  const testing::RandomModel model_ = GetParam().make();
  testing::Random random_{12};
  const std::vector<Token> text_ = random_.tokens(kLength, model_.architecture.vocabulary);
};

// Stored pages are reusable only while both digests hold.
TEST_P(KvDecoding, BitsAndPagesAreThoseOfThisArithmeticVersion) {
  static_assert(cpu::kArithmeticVersion == 1, "record the new version's digests");
  Rig one = rig(1, 64);
  const auto samples = one.read(text_, 64);
  ASSERT_TRUE(samples.back().finite);
  EXPECT_EQ(testing::digest(samples), GetParam().digest) << "raise kArithmeticVersion";
  std::vector<std::byte> page(one.backend().footprint().kv_page);
  one.backend().save_page(one.sequence(0).pages[0], page);
  EXPECT_EQ(testing::digest(page), GetParam().page_digest) << "raise kArithmeticVersion";
}

TEST_P(KvDecoding, BitsIgnoreInstructionSetThreadsChunksAndStaleBytes) {
  const auto expected = rig(1, 1).read(text_, 1, 7);
  for (int turn = 0; const cpu::Kernels* kernels : cpu::all_kernels()) {
    const int chunk = std::array{300, 37, 3, 70}[turn++ % 4];
    Rig other = rig(1 + turn % 3, chunk, *kernels);
    soil(other);
    EXPECT_EQ(other.read(text_, chunk, 7), expected) << kernels->name << ", chunk " << chunk;
  }
}

// Rejected drafts leave their bits in bytes that the right tokens share.
TEST_P(KvDecoding, BitsIgnoreOtherSequencesAndRejectedDrafts) {
  const auto expected = rig(1, 64).read(text_, 64);
  Rig shared = rig(3, 64);
  std::array<int, Rig::kSequences> done{};
  while (std::ranges::max(done) + 16 < kLength) {
    std::vector<Row> rows;
    std::vector<Sample> wanted;
    for (int s = 0; s < Rig::kSequences; ++s) {
      for (int firm = 1 + random_.below(10); firm > 0; --firm) {
        wanted.push_back(expected[done[s]]);
        rows.push_back(scored(s, done[s]++));
      }
      for (int i = 0, drafts = random_.below(Rig::kTentativeRows + 1); i < drafts; ++i) {
        rows.push_back(text_row(s, text_[random_.below(kLength)], done[s] + i, Role::reply));
        rows.back().tentative = true;
      }
    }
    ASSERT_TRUE(std::ranges::equal(shared.run(rows).samples, wanted));
    for (int s = 0; s < Rig::kSequences; ++s) shared.backend().accept(shared.sequence(s).state, 0);
  }
}

TEST_P(KvDecoding, SlotsBeforeTheFirstVisibleAreNotRead) {
  constexpr int kFirst = kPageTokens - 21;
  std::vector<Row> rows;
  for (int index = kFirst; index < kLength; ++index) rows.push_back(scored(0, index));
  Rig clean = rig(1, 128);
  Rig dirty = rig(1, 128);
  soil(dirty);
  clean.sequence(0).first_visible = dirty.sequence(0).first_visible = kFirst;
  EXPECT_TRUE(std::ranges::equal(dirty.run(rows).samples, clean.run(rows).samples));
}

// Each type is on each side, and the ragged model's heads are padded.
INSTANTIATE_TEST_SUITE_P(Types, KvDecoding,
                         ::testing::Values(Case{testing::quantised_mixture,
                                                {KvType::q8_0, KvType::tq4},
                                                12070244872980381591U,
                                                5557535428177131731U},
                                           Case{testing::ragged_dense,
                                                {KvType::q4_0, KvType::tq3},
                                                11786274554692608199U,
                                                12158306921322208868U},
                                           Case{testing::ragged_dense,
                                                {KvType::tq4, KvType::f16},
                                                8527444144260519991U,
                                                18433116490100410480U},
                                           Case{testing::ragged_dense,
                                                {KvType::tq3, KvType::q8_0},
                                                8641890967647366819U,
                                                11370792040350140201U},
                                           Case{testing::ragged_dense,
                                                {KvType::f16, KvType::q4_0},
                                                15594432223301702372U,
                                                6075355715254267256U}),
                         [](const auto& tested) {
                           const KvTypes types = tested.param.types;
                           return std::string(name_of(types.keys)) + "_and_" +
                                  std::string(name_of(types.values));
                         });

}  // namespace
}  // namespace headrace::backend
