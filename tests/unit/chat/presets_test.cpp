#include "chat/presets.h"

#include <gtest/gtest.h>

#include <array>

#include "base/error.h"

namespace headrace::chat {
namespace {

using Values = std::array<float, 4>;  // Temperature, top-p, top-k and presence penalty.

class PresetsTest : public ::testing::Test {
 protected:
  PresetsTest() {
    model_.architecture.family = "qwen3_5_moe";
    model_.sampling.temperature = 1;
    model_.sampling.top_p = 0.95F;
    model_.sampling.top_k = 20;
  }

  Values resolve(ReplyStart start, bool is_chat = true) const {
    const Prompt prompt{.tokens = {}, .start = start, .is_chat = is_chat};
    const engine::SamplingParams params =
        sampling_params(SamplingDefaults(model_, flags_).resolve(request_, prompt));
    return {params.temperature, params.top_p, static_cast<float>(params.top_k),
            params.presence_penalty};
  }
  Values thinking() const { return resolve(ReplyStart::reasoning); }
  Values answering() const { return resolve(ReplyStart::content); }

  checkpoint::Checkpoint model_;
  SamplingOptions flags_;
  SamplingOptions request_;
};

TEST_F(PresetsTest, TheThinkingModeChooses) {
  EXPECT_EQ(thinking(), (Values{1, 0.95F, 20, 1.5F}));
  EXPECT_EQ(answering(), (Values{0.7F, 0.8F, 20, 1.5F}));
  EXPECT_EQ(resolve(ReplyStart::content, false), (Values{1, 0.95F, 20, 0}));

  model_.sampling.temperature = 0.6F;
  EXPECT_EQ(thinking(), (Values{0.6F, 0.95F, 20, 0}));
  EXPECT_EQ(answering(), (Values{0.7F, 0.8F, 20, 1.5F}));

  model_.sampling = {};
  EXPECT_EQ(thinking(), (Values{1, 0.95F, 20, 1.5F}));
}

TEST_F(PresetsTest, TheyDifferByModel) {
  model_.architecture.family = "qwen3_5";
  model_.architecture.hidden = 5120;
  model_.chat_template = "{{ preserve_thinking }}";
  EXPECT_EQ(thinking()[3], 0);
  model_.name = "Qwen3.5-27B";
  EXPECT_EQ(thinking()[3], 1.5F);

  model_.sampling = {};
  model_.architecture.family = "qwen3";
  EXPECT_EQ(resolve(ReplyStart::undecided), (Values{0.6F, 0.95F, 20, 0}));
  EXPECT_EQ(answering(), (Values{0.7F, 0.8F, 20, 0}));

  model_.architecture.family = "llama";
  EXPECT_EQ(answering(), resolve(ReplyStart::content, false));
  request_.preset = Preset::coding;
  EXPECT_THROW(answering(), Error);
  flags_.preset = Preset::coding;
  EXPECT_THROW(SamplingDefaults(model_, flags_), Error);
}

TEST_F(PresetsTest, AFineTuneKeepsItsOwnValues) {
  model_.sampling.presence_penalty = 0.5F;
  EXPECT_EQ(answering(), (Values{0.7F, 0.8F, 20, 0.5F}));
  model_.sampling.temperature = 0.3F;
  model_.sampling.presence_penalty.reset();
  EXPECT_EQ(answering(), (Values{0.3F, 0.95F, 20, 0}));
  flags_.preset = Preset::instruct;
  EXPECT_EQ(answering(), (Values{0.7F, 0.8F, 20, 1.5F}));
}

TEST_F(PresetsTest, GreedyTakesNoUnaskedPenalty) {
  request_.temperature = 0;
  EXPECT_EQ(answering()[3], 0);
  request_.preset = Preset::instruct;
  EXPECT_EQ(answering(), (Values{0, 0.8F, 20, 1.5F}));
  request_ = {};
  flags_.top_k = 1;
  EXPECT_EQ(answering()[3], 0);
}

TEST_F(PresetsTest, ARequestBeatsAFlag) {
  flags_.temperature = 0.2F;
  EXPECT_EQ(answering(), (Values{0.2F, 0.8F, 20, 1.5F}));
  flags_.preset = Preset::coding;
  EXPECT_EQ(answering(), (Values{0.2F, 0.95F, 20, 0}));
  request_.preset = Preset::automatic;
  EXPECT_EQ(answering(), (Values{0.2F, 0.8F, 20, 1.5F}));
  request_.preset = Preset::none;
  EXPECT_EQ(answering(), (Values{0.2F, 0.95F, 20, 0}));
  request_.preset = Preset::instruct;
  request_.top_k = 5;
  EXPECT_EQ(thinking(), (Values{0.7F, 0.8F, 5, 1.5F}));
}

}  // namespace
}  // namespace headrace::chat
