#include "chat/outline.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/file.h"
#include "chat/prompt.h"
#include "checkpoint/checkpoint.h"
#include "support/files.h"

namespace headrace::chat {
namespace {

using Kind = Section::Kind;

// Has no marker that is a token.
constexpr const char* kPlainTemplate =
    "{% for tool in tools %}{{ tool | tojson }}\n{% endfor %}"
    "{% for m in messages %}### {{ m.role | upper }}:\n{{ m.content }}"
    "{% for call in m.tool_calls %}\nCALL {{ call.function | tojson }}{% endfor %}\n\n{% endfor %}"
    "### ASSISTANT:\n";

// NFC shortens it, so its bytes are not its tokens' bytes.
std::string filler(const std::string& name) {
  std::string text = name;
  for (int i = 0; i < 20; ++i) text += " cafe\u0301 red fox";
  return text + ".";
}

Conversation agent_conversation() {
  const auto call = [](const char* id) {
    return ToolCall{id, "get_weather", R"({"city": ")" + filler(id) + R"("})"};
  };
  Conversation conversation;
  conversation.tools = {{"get_weather", filler("tool")}};
  conversation.messages = {
      {Role::system, "  " + filler("system")},
      {Role::system, filler("joined")},
      {Role::user, filler("old")},
      {Role::assistant, filler("answer")},
      {Role::user, filler("query")},
      {Role::assistant, filler("text"), filler("thought"), {call("one"), call("two")}},
      {.role = Role::tool, .content = filler("first"), .tool_call_id = "one"},
      {.role = Role::tool, .content = filler("second"), .tool_call_id = "two"},
      {Role::system, filler("late")}};
  int item = 0;
  for (Message& message : conversation.messages) message.item = item++;
  return conversation;
}

int common_length(const Prompt& one, const Prompt& other) {
  return static_cast<int>(std::ranges::mismatch(one.tokens, other.tokens).in1 - one.tokens.begin());
}

// How far back the last landmark is.
int distance(const Outline& outline, int token, bool likely = false) {
  int last = 0;
  for (const engine::Landmark& landmark : outline.landmarks) {
    if (landmark.tokens <= token && (landmark.likely || !likely)) last = landmark.tokens;
  }
  return token - last;
}

Section section_at(const Outline& outline, int token) {
  return *(std::ranges::upper_bound(outline.sections, token, {}, &Section::first) - 1);
}

class OutlineTest : public ::testing::Test {
 protected:
  // Where the prompt parts from that of a changed conversation.
  int fork(const PromptBuilder& builder, const std::function<void(Conversation&)>& change) const {
    Conversation changed = conversation_;
    change(changed);
    return common_length(builder.build(conversation_), builder.build(changed));
  }

  void expect_landmarks(const PromptBuilder& builder) const {
    const Outline outline = builder.build(conversation_).outline;
    for (const Message& message : conversation_.messages) {
      SCOPED_TRACE(message.item);
      const int edited = fork(builder, [&](Conversation& changed) {
        changed.messages[message.item].content = changed.messages[message.item].reasoning = "#";
      });
      EXPECT_LE(distance(outline, edited), 24);
      EXPECT_EQ(section_at(outline, edited).item, message.item);
      if (message.item < 3) continue;
      const int cut = fork(builder, [&](auto& changed) { changed.messages.resize(message.item); });
      EXPECT_LE(distance(outline, cut), 24);
    }
    for (int call = 0; call < 2; ++call) {
      const int edited = fork(
          builder, [&](Conversation& changed) { changed.messages[5].tool_calls[call].name = "#"; });
      EXPECT_LE(distance(outline, edited), 24);
      const Section section = section_at(outline, edited);
      EXPECT_EQ(std::tuple(section.kind, section.item, section.ordinal),
                std::tuple(Kind::call, 5, call + 1));
    }
    const int other_chat = fork(builder, [](auto& changed) { changed.messages[2].content = "#"; });
    EXPECT_LE(distance(outline, other_chat, /*likely=*/true), 16);
  }

  std::string essential_text(const Prompt& prompt, const Outline& outline) const {
    std::string text;
    for (const auto& [first, end] : outline.essential) {
      text += tokenizer_.decode(std::span(prompt.tokens).subspan(first, end - first)) + "~";
    }
    return text;
  }

  checkpoint::Checkpoint pocket_ = checkpoint::open_checkpoint(testing::kPocketGguf);
  text::Tokenizer tokenizer_{pocket_.tokenizer};
  PromptBuilder builder_{{pocket_.chat_template}, tokenizer_};
  Conversation conversation_ = agent_conversation();
};

TEST_F(OutlineTest, EveryMessageAndCallHasALandmark) {
  expect_landmarks(builder_);
  expect_landmarks({{kPlainTemplate}, tokenizer_});
}

TEST_F(OutlineTest, StockTemplatesHaveThemToo) {
  SKIP_WITHOUT_SHARED();
  for (const auto& file :
       std::filesystem::directory_iterator(testing::kShared / "spec/samples/templates")) {
    SCOPED_TRACE(file.path().stem().string());
    expect_landmarks({{read_text_file(file.path())}, tokenizer_});
  }
}

TEST_F(OutlineTest, TheUsualForksAreLikelyAndExact) {
  conversation_.messages.pop_back();  // In raw tokens, a late system message looks like a query.
  const Prompt prompt = builder_.build(conversation_);
  const int next_query =
      fork(builder_, [](Conversation& changed) { changed.messages.push_back({Role::user, "#"}); });
  const int no_thinking = fork(builder_, [](Conversation& changed) { changed.thinking = false; });
  for (const Outline& outline : {prompt.outline, outline_tokens(tokenizer_, prompt.tokens)}) {
    EXPECT_EQ(tokenizer_.bytes(prompt.tokens[next_query]), "<think>");
    EXPECT_EQ(distance(outline, next_query, /*likely=*/true), 0);
    const int last = no_thinking - distance(outline, no_thinking, /*likely=*/true);
    EXPECT_EQ(tokenizer_.decode(std::span(prompt.tokens).subspan(last)), "<think>\n");
  }
  const int same_tools = fork(builder_, [](auto& changed) { changed.messages[0].content = "#"; });
  EXPECT_LE(distance(prompt.outline, same_tools, /*likely=*/true), 4);
}

TEST_F(OutlineTest, RawTokensHaveLandmarksAtTheirMarkers) {
  const Prompt prompt = builder_.build(conversation_);
  const Outline outline = outline_tokens(tokenizer_, prompt.tokens);
  int turns = 0;
  for (int at = 0; at < std::ssize(prompt.tokens); ++at) {
    const std::string_view marker = tokenizer_.bytes(prompt.tokens[at]);
    turns += marker == "<|im_start|>" ? 1 : 0;
    if (marker == "<|im_start|>" || marker == "<tool_response>" ||
        (marker == "<tool_call>" && turns > 1)) {
      EXPECT_LE(distance(outline, at), 8) << at;
      EXPECT_EQ(section_at(outline, at).item, turns - 1);
    }
  }
  EXPECT_EQ(turns, 8);
}

TEST_F(OutlineTest, InstructionsAndMarkersAreEssentialAndNothingElse) {
  const Prompt prompt = builder_.build(conversation_);
  const std::string text = tokenizer_.decode(prompt.tokens);
  const std::string late = tokenizer_.decode(tokenizer_.encode(filler("late")));
  EXPECT_NE(essential_text(prompt, prompt.outline).find(late), std::string::npos);
  for (const Outline& outline : {prompt.outline, outline_tokens(tokenizer_, prompt.tokens)}) {
    const std::string kept = essential_text(prompt, outline);
    EXPECT_TRUE(kept.starts_with(text.substr(0, text.find("old")))) << kept;
    EXPECT_TRUE(kept.ends_with("<|im_end|>\n<|im_start|>assistant\n<think>\n~")) << kept;
    EXPECT_NE(kept.find("\n</tool_response>\n<tool_response>\n"), std::string::npos) << kept;
    EXPECT_EQ(kept.find("query caf"), std::string::npos) << kept;
    EXPECT_EQ(kept.find("second caf"), std::string::npos) << kept;
  }
}

}  // namespace
}  // namespace headrace::chat
