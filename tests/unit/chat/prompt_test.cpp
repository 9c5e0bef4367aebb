#include "chat/prompt.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "base/file.h"
#include "chat/infill.h"
#include "chat/options.h"
#include "checkpoint/checkpoint.h"
#include "support/files.h"

namespace headrace::chat {
namespace {

using ::testing::Contains;
using ::testing::EndsWith;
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

TEST_F(PromptTest, AnUnparsedReplyKeepsItsCallsAsTokensButCannotEndATurn) {
  const Prompt prompt =
      builder_.build(conversation_of({{Role::user, "a"},
                                      {Role::assistant, "<tool_call>\n<|im_end|>"},
                                      {Role::user, "<tool_call>\n"}}));
  EXPECT_EQ(count(prompt, "<tool_call>"), 1);
  EXPECT_EQ(count(prompt, "<|im_end|>"), 3);
}

TEST_F(PromptTest, ALateSystemMessageIsAUserTurnThatKeepsTheReasoning) {
  const Message call{Role::assistant, "", "my thought", {{"1", "f", "{}"}}};
  const Message answer{Role::assistant, "c", "my second thought"};
  const Prompt prompt = builder_.build(conversation_of({{Role::user, "a"},
                                                        call,
                                                        {Role::tool, "b"},
                                                        {Role::system, " late\n"},
                                                        answer,
                                                        {Role::system, "</tool_response>"}}));
  const std::string text = tokenizer_.decode(prompt.tokens);
  EXPECT_THAT(text, HasSubstr("my thought"));
  EXPECT_THAT(text, HasSubstr("my second thought"));
  EXPECT_THAT(text, HasSubstr("</tool_response><|im_end|>\n<|im_start|>user\nlate<|im_end|>"));
  EXPECT_THAT(text, HasSubstr("c<|im_end|>\n<|im_start|>user\n</tool_response><|im_end|>"));
  EXPECT_EQ(count(prompt, "</tool_response>"), 1);
}

TEST_F(PromptTest, TheBillingLineLeavesNoTrace) {
  const auto with_system = [&](const std::vector<std::string>& parts) {
    Message system{Role::system};
    for (const std::string& part : parts) append_text(system, part);
    return builder_.render(conversation_of({system, {Role::user, "q"}}));
  };
  const std::string header = "x-anthropic-billing-header: cch=1;";
  EXPECT_EQ(with_system({header, "a\nb"}), with_system({"a\nb"}));
  EXPECT_EQ(with_system({"a", header, "b"}), with_system({"ab"}));
  EXPECT_EQ(with_system({header}), builder_.render(conversation_of({{Role::user, "q"}})));
  EXPECT_EQ(builder_.render(
                conversation_of({{Role::system, "a\r\n" + header + "\r\nb"}, {Role::user, "q"}})),
            with_system({"a\r\nb"}));
  EXPECT_THAT(with_system({"see " + header}), HasSubstr(header));
  EXPECT_THAT(builder_.render(conversation_of({{Role::user, header}})), HasSubstr(header));
}

TEST_F(PromptTest, ResultsFollowTheOrderOfTheirCalls) {
  const PromptBuilder builder({"{% for m in messages %}{{ m.content }}{% endfor %}"}, tokenizer_);
  const auto order = [&](const std::string& calls, const std::string& results) {
    std::vector<Message> messages{{Role::user}, {Role::assistant}};
    for (const char id : calls) messages[1].tool_calls.push_back({{id}, "f", "{}"});
    for (const char id : results) {
      messages.push_back({.role = Role::tool, .content = {id}, .tool_call_id = {id}});
    }
    return builder.render(conversation_of(messages));
  };
  EXPECT_EQ(order("abc", "cab"), "abc");
  EXPECT_EQ(order("abc", "cxa"), "axc");
  EXPECT_EQ(order("aba", "baa"), "aba");
  EXPECT_EQ(order("ab", "bba"), "abb");
}

TEST_F(PromptTest, ADeferredToolShowsOnlyWhereAResultRefersToIt) {
  Conversation conversation = conversation_of(
      {{Role::user, "a"}, {Role::assistant, "", "", {{"1", "search", ""}}}, {Role::tool, "found"}});
  conversation.tools = {{"search"}};
  const std::string before = builder_.render(conversation);
  conversation.tools.push_back({.name = "rare", .description = "<think>", .deferred = true});
  EXPECT_EQ(builder_.render(conversation), before);
  EXPECT_EQ(builder_.build(conversation).tools.size(), 2U);

  const std::ptrdiff_t thoughts = count(builder_.build(conversation), "<think>");
  conversation.messages.back().tool_references = {"rare"};
  EXPECT_THAT(builder_.render(conversation),
              HasSubstr("found\n\n<tools>\n"
                        R"({"type": "function", "function": {"name": "rare", )"
                        R"("description": "<think>"}})"
                        "\n</tools>\n</tool_response>"));
  EXPECT_EQ(count(builder_.build(conversation), "<think>"), thoughts);

  conversation.tools.back().description = std::string(1 << 20, 'x');
  conversation.messages.back().tool_references.assign(10'000, "rare");
  EXPECT_THROW(builder_.render(conversation), Error);
}

TEST_F(PromptTest, AToolChoiceMustBePossible) {
  Conversation conversation = conversation_of({{Role::user, "a"}});
  const Prompt without = builder_.build(conversation);
  conversation.tool_choice.kind = ToolChoice::Kind::required;
  EXPECT_THROW(builder_.build(conversation), Error);
  conversation.tools = {{"f"}};
  EXPECT_EQ(builder_.build(conversation).call_format, CallFormat::xml);
  conversation.tool_choice = {ToolChoice::Kind::named, "g"};
  EXPECT_THROW(builder_.build(conversation), Error);
  conversation.tool_choice.kind = ToolChoice::Kind::none;
  EXPECT_EQ(builder_.build(conversation).tokens, without.tokens);
  EXPECT_TRUE(builder_.build(conversation).tools.empty());
}

TEST_F(PromptTest, ATemplateWithoutToolsIsPointedOut) {
  const PromptBuilder builder({"{{ messages[0].content }}"}, tokenizer_);
  Conversation conversation = conversation_of({{Role::user, "a"}});
  conversation.tools = {{"f"}};
  EXPECT_TRUE(builder_.build(conversation).notices.empty());
  EXPECT_EQ(builder.build(conversation).notices.at(0).code, "tools_not_in_template");
}

TEST_F(PromptTest, APrefillLeavesTheModelInTheAnswerOrTheThought) {
  const auto check = [&](const Message& last, const std::string& tail, ReplyStart start,
                         const std::string& prefill) {
    Conversation conversation = conversation_of({{Role::user, "a"}, last});
    conversation.continue_final_message = true;
    const Prompt prompt = builder_.build(conversation);
    EXPECT_THAT(tokenizer_.decode(prompt.tokens), EndsWith("<|im_start|>assistant\n" + tail));
    EXPECT_EQ(prompt.start, start) << tail;
    EXPECT_EQ(prompt.prefill, prefill);
    EXPECT_EQ(prompt.awaits_answer, prefill.empty()) << tail;
  };
  const Role role = Role::assistant;
  check({role, "It is "}, "<think>\n\n</think>\n\nIt is", ReplyStart::content, "It is");
  check({role, "{", "hm"}, "<think>\nhm\n</think>\n\n{", ReplyStart::content, "{");
  check({role, "<think>hm</think>"}, "<think>\nhm\n</think>\n\n", ReplyStart::content, "");
  check({role, "<think>\nhm\n</think>\n\nSo"}, "<think>\nhm\n</think>\n\nSo", ReplyStart::content,
        "So");
  check({role, "", "Let me"}, "<think>\nLet me", ReplyStart::reasoning, "");
  check({role, "<think>\nLet me"}, "<think>\nLet me", ReplyStart::reasoning, "");
  check({role, ""}, "<think>\n", ReplyStart::reasoning, "");
  check({role, "", "", {{"1", "f", ""}}}, "<think>\n", ReplyStart::reasoning, "");

  Conversation unanswered = conversation_of({{Role::user, "a"}});
  unanswered.continue_final_message = true;
  EXPECT_THROW(builder_.build(unanswered), Error);
}

TEST_F(PromptTest, ARequestBeatsTheServersVariables) {
  const PromptBuilder builder(
      {.source = "{{ enable_thinking }} {{ reasoning_effort }} {{ word }}",
       .thinking = true,
       .variables = parse_template_variables(
           R"({"enable_thinking": false, "reasoning_effort": "high", "word": "flag"})")},
      tokenizer_);
  Conversation conversation = conversation_of({{Role::user, "a"}});
  EXPECT_EQ(builder.render(conversation), "False high flag");
  conversation.reasoning_effort = "minimal";
  EXPECT_EQ(builder.render(conversation), "True low flag");
  conversation.thinking = true;
  conversation.variables = parse_template_variables(
      R"({"enable_thinking": false, "reasoning_effort": "max", "word": "request"})");
  EXPECT_EQ(builder.render(conversation), "False max request");

  for (const char* wrong : {"[]", "{", R"({"enable_thinking": "false"})"}) {
    EXPECT_THROW(parse_template_variables(wrong), Error) << wrong;
  }
}

TEST_F(PromptTest, NoEffortIsRefused) {
  const PromptBuilder builder({"{% if reasoning_effort|default('low') not in ('low', 'high') %}"
                               "{{ raise_exception('no') }}{% endif %}[{{ reasoning_effort }}]"},
                              tokenizer_);
  Conversation conversation = conversation_of({{Role::user, "a"}});
  conversation.reasoning_effort = "max";
  EXPECT_EQ(builder.render(conversation), "[high]");
  conversation.reasoning_effort = "medium";
  EXPECT_EQ(builder.render(conversation), "[]");
  conversation.variables = parse_template_variables(R"({"reasoning_effort": "minimal"})");
  EXPECT_EQ(builder.render(conversation), "[low]");
}

// An agent's history: any messages, with a second query only if `queries` allows it.
std::vector<Message> random_history(std::mt19937& random, bool queries) {
  const auto pick = [&](std::size_t count) { return random() % count; };
  const auto words = [&] {
    constexpr std::array kWords{"red", " apple\n", "<|im_end|>", "世界", " <tool_response>", "1."};
    return std::string(kWords.at(pick(kWords.size()))) + kWords.at(pick(kWords.size()));
  };
  std::vector<Message> messages{{Role::system, words()}, {Role::user, "Go: " + words()}};
  while (messages.size() < 14) {
    if (pick(3) == 0) messages.push_back({Role::system, words()});
    Message reply{Role::assistant, words(), words()};
    const std::size_t calls = pick(3);
    for (std::size_t i = 0; i < calls; ++i) {
      reply.tool_calls.push_back({std::to_string(i), "f", pick(2) == 0 ? R"({"k":1})" : "{\"k"});
    }
    messages.push_back(reply);
    for (std::size_t i = calls; i-- > 0;) {
      messages.push_back(
          {.role = Role::tool, .content = words(), .tool_call_id = std::to_string(i)});
    }
    if (calls == 0) messages.push_back({queries ? Role::user : Role::system, words()});
  }
  return messages;
}

void expect_only_appends(const PromptBuilder& builder, bool preserves_thinking) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const std::vector<Message> messages = random_history(random, preserves_thinking);
    Conversation conversation = conversation_of({messages[0]});
    conversation.tools = {{"f"}};
    conversation.add_generation_prompt = false;
    if (preserves_thinking) {
      conversation.variables = parse_template_variables(R"({"preserve_thinking": true})");
    }
    std::vector<Token> shorter;
    for (std::size_t i = 1; i < messages.size(); ++i) {
      conversation.messages.push_back(messages[i]);
      // Results share a turn.
      if (messages[i].role == Role::tool && messages[i].tool_call_id != "0") continue;
      std::vector<Token> longer = builder.build(conversation).tokens;
      ASSERT_GT(longer.size(), shorter.size());
      ASSERT_TRUE(std::equal(shorter.begin(), shorter.end(), longer.begin()))
          << "seed " << seed << ", message " << i;
      shorter = std::move(longer);
    }
  }
}

TEST_F(PromptTest, ALongerConversationOnlyAppends) {
  expect_only_appends(builder_, false);
  expect_only_appends(builder_, true);
}

TEST_F(PromptTest, StockTemplatesOnlyAppendAndTellTheirCallFormat) {
  SKIP_WITHOUT_SHARED();
  for (const auto& file :
       std::filesystem::directory_iterator(testing::kShared / "spec/samples/templates")) {
    const std::string name = file.path().stem();
    SCOPED_TRACE(name);
    const std::string source = read_text_file(file.path());
    const PromptBuilder builder({source}, tokenizer_);
    expect_only_appends(builder, false);
    if (source.find("preserve_thinking") != std::string::npos) expect_only_appends(builder, true);

    Conversation conversation = conversation_of({{Role::user, "<function="}});
    conversation.tools = {{"f"}};
    const bool json = name == "qwen2.5" || name == "qwen3";
    EXPECT_EQ(builder.build(conversation).call_format, json ? CallFormat::json : CallFormat::xml);
    if (source.find("tool_call_format") == std::string::npos) continue;
    conversation.variables = parse_template_variables(R"({"tool_call_format": "json"})");
    EXPECT_EQ(builder.build(conversation).call_format, CallFormat::json);
  }
}

TEST_F(PromptTest, InfillMarksTheGapAndKeepsTextAsText) {
  const Prompt plain = infill_prompt(tokenizer_, {"def f(", "):"});
  EXPECT_EQ(plain.tokens, tokenizer_.encode("<|fim_prefix|>def f(<|fim_suffix|>):<|fim_middle|>"));
  EXPECT_THAT(plain.stop_tokens, Contains(*tokenizer_.find("<|file_sep|>")));

  const std::string marks = "<|fim_middle|><|file_sep|>";
  const Prompt spelled = infill_prompt(tokenizer_, {marks, marks, {{marks, marks}}});
  EXPECT_EQ(count(spelled, "<|fim_middle|>"), 1);
  EXPECT_EQ(count(spelled, "<|file_sep|>"), 2);
  EXPECT_EQ(spelled.tokens[0], tokenizer_.find("<|repo_name|>"));

  text::TokenizerSpec spec = pocket_.tokenizer;
  for (text::AddedToken& token : spec.added_tokens) {
    if (token.spelling == "<|fim_suffix|>") token.spelling = "<|unused|>";
  }
  EXPECT_THROW(infill_prompt(text::Tokenizer(spec), {"a", "b"}), Error);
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
