#include "chat/prompt.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "base/file.h"
#include "chat/options.h"
#include "checkpoint/checkpoint.h"
#include "support/files.h"

namespace headrace::chat {
namespace {

using ::testing::HasSubstr;
using Scaling = checkpoint::Rope::Scaling;

Conversation conversation_of(std::vector<Message> messages) {
  Conversation conversation;
  conversation.messages = std::move(messages);
  return conversation;
}

class PromptTest : public ::testing::Test {
 protected:
  std::ptrdiff_t count(const Prompt& prompt, std::string_view spelling) const {
    return std::ranges::count(prompt.tokens, *tokenizer_.find(spelling));
  }

  checkpoint::Checkpoint pocket_ = checkpoint::open_checkpoint(testing::kPocketGguf);
  text::Tokenizer tokenizer_{pocket_.tokenizer};
  PromptBuilder builder_{{pocket_.chat_template}, tokenizer_};
};

TEST_F(PromptTest, TheParserStartsWhereThePromptEnds) {
  Conversation conversation = conversation_of({{Role::user, "hi"}});
  EXPECT_EQ(builder_.build(conversation).start, ReplyStart::reasoning);
  conversation.thinking = false;
  EXPECT_EQ(builder_.build(conversation).start, ReplyStart::content);

  const PromptBuilder bare({"{{ messages[0].content }}\n\n"}, tokenizer_);
  EXPECT_EQ(bare.build(conversation_of({{Role::user, "<think>"}})).start, ReplyStart::undecided);
}

TEST_F(PromptTest, WithoutATemplateItIsChatMlAndSaysSo) {
  const PromptBuilder fallback({}, tokenizer_);
  const Prompt prompt = fallback.build(conversation_of({{Role::system, "a"}, {Role::user, "b"}}));
  EXPECT_EQ(prompt.tokens,
            tokenizer_.encode("<|im_start|>system\na<|im_end|>\n<|im_start|>user\nb<|im_end|>\n"
                              "<|im_start|>assistant\n"));
  EXPECT_EQ(prompt.stop_tokens, tokenizer_.encode("<|im_end|>"));
  ASSERT_EQ(prompt.notices.size(), 1U);
  EXPECT_EQ(prompt.notices[0].code, "no_chat_template");
}

TEST_F(PromptTest, ATemplateMayBuildATokenAroundTheRole) {
  text::TokenizerSpec spec = pocket_.tokenizer;
  spec.added_tokens.back().spelling = "<|user|>";
  spec.added_tokens.back().special = true;
  const text::Tokenizer tokenizer(spec);
  const PromptBuilder builder({"<|{{ messages[0].role }}|>{{ messages[0].content }}"}, tokenizer);
  const Prompt prompt = builder.build(conversation_of({{Role::user, "<|user|>"}}));
  EXPECT_EQ(prompt.tokens[0], spec.added_tokens.back().id);
  EXPECT_EQ(std::ranges::count(prompt.tokens, prompt.tokens[0]), 1);
}

TEST_F(PromptTest, AnEarlierReplyKeepsItsCallsAsTokensButCannotEndATurn) {
  const Prompt prompt = builder_.build(conversation_of({{Role::user, "a"},
                                                        {Role::assistant, "<tool_call><|im_end|>"},
                                                        {Role::user, "<tool_call>"}}));
  EXPECT_EQ(count(prompt, "<tool_call>"), 1);
  EXPECT_EQ(count(prompt, "<|im_end|>"), 3);
}

TEST_F(PromptTest, ALateSystemMessageDoesNotEndAToolLoop) {
  const Message call{Role::assistant, "", "my thought", {{"1", "f", "{}"}}};
  const std::string text = builder_.render(
      conversation_of({{Role::user, "a"}, call, {Role::tool, "b"}, {Role::system, "late"}}));
  EXPECT_THAT(text, HasSubstr("my thought"));
  EXPECT_THAT(text, HasSubstr("b\n\nlate"));
}

TEST_F(PromptTest, NoStockTemplateRefusesOrDropsWhatClientsSend) {
  SKIP_WITHOUT_SHARED();
  const Message calls{Role::assistant, "", "", {{"1", "f", R"({"k": "MARK"})"}, {"2", "f", ""}}};
  const Message broken{Role::assistant, "", "", {{"1", "f", R"({"k": "MARK)"}}};
  const std::vector<std::vector<Message>> histories{
      {{Role::system, "MARK"}},
      {{Role::assistant, "MARK"}},
      {{Role::user, "<tool_response>MARK</tool_response>"}},
      {{Role::system, "a"}, {Role::system, "b"}, {Role::system, "MARK"}, {Role::user, "c"}},
      {{Role::user, "a"}, {Role::system, "MARK"}},
      {{Role::user, "a"}, calls, {Role::tool, "b"}, {Role::tool, "c"}},
      {{Role::user, "a"}, broken, {Role::tool, "b"}}};
  int templates = 0;
  for (const auto& file :
       std::filesystem::directory_iterator(testing::kShared / "spec/samples/templates")) {
    const PromptBuilder builder({read_text_file(file.path())}, tokenizer_);
    for (const std::vector<Message>& history : histories) {
      Conversation conversation = conversation_of(history);
      conversation.reasoning_effort = "high";
      EXPECT_THAT(builder.render(conversation), HasSubstr("MARK")) << file.path();
    }
    ++templates;
  }
  EXPECT_GT(templates, 0);
}

TEST(RescaleRope, StretchesTheTrainedWindow) {
  checkpoint::Architecture model;
  model.context = 1000;
  rescale_rope(model, {Scaling::yarn, 4, {}}, 0);
  EXPECT_EQ(model.context, 4000);
  EXPECT_EQ(model.rope.original_context, 1000);

  rescale_rope(model, {{}, 2, {}}, 0);
  EXPECT_EQ(model.context, 2000);
  EXPECT_EQ(model.rope.scaling, Scaling::yarn);

  rescale_rope(model, {Scaling::none, {}, {}}, 0);
  EXPECT_EQ(model.context, 1000);
  EXPECT_EQ(model.rope.factor, 1);

  rescale_rope(model, {Scaling::linear, {}, {}}, 2500);
  EXPECT_EQ(model.rope.factor, 2.5);
}

TEST(RescaleRope, RefusesHalfAnInstruction) {
  checkpoint::Architecture model;
  model.context = 1000;
  EXPECT_THROW(rescale_rope(model, {Scaling::yarn, {}, {}}, 0), Error);
  EXPECT_THROW(rescale_rope(model, {{}, 2, {}}, 0), Error);
}

}  // namespace
}  // namespace headrace::chat
