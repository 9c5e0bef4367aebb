// Agreement with `jsonschema` and Python's `re` is in tests/e2e/test_structured_grammars.py.

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <set>
#include <thread>

#include "text/grammar/cache.h"
#include "text/grammar/compiler.h"
#include "text/utf8.h"
#include "walk.h"

namespace headrace::text::grammar {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// A byte's id is its value. Random runs of awkward pieces follow these.
enum : Token { kEnd = 256, kOpen, kClose, kThinkEnd, kSpecial, kFirstRun };

std::string spelled(std::string_view bytes) {
  std::string spelling;
  for (const std::uint8_t byte : bytes) {
    const char32_t hidden = byte <= 32 ? byte : byte == 173 ? 67 : byte - 94;
    const bool is_hidden = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173;
    append_utf8(is_hidden ? 0x100 + hidden : byte, spelling);
  }
  return spelling;
}

TokenizerSpec awkward_vocabulary() {
  TokenizerSpec spec;
  for (int byte = 0; byte < 256; ++byte)
    spec.tokens.push_back(spelled(std::string(1, static_cast<char>(byte))));
  spec.tokens.resize(kFirstRun);
  spec.added_tokens = {{kEnd, "<|im_end|>", true},
                       {kOpen, "<tool_call>"},
                       {kClose, "</tool_call>"},
                       {kThinkEnd, "</think>"},
                       {kSpecial, "<|im_start|>", true}};
  const std::vector<std::string> pieces = {
      "a",  "b",  "ab", "z",  "A",  "0",  "1",    "9",    "-",    ".",         "e",    "@",  " ",
      "  ", "\n", "\"", "\"", "\\", "u",  "d83d", "\\n",  ",",    ":",         "{",    "}",  "[",
      "]",  "<",  "</", ">",  "é",  "世", "👋",   "\xE4", "\xB8", "parameter", "null", "\":"};
  std::mt19937 random(7);
  std::set<std::string> runs;
  while (runs.size() < 1500) {
    std::string run;
    for (auto count = 2 + random() % 4; count > 0; --count) run += pieces[random() % pieces.size()];
    runs.insert(run);
  }
  for (const std::string& run : runs) spec.tokens.push_back(spelled(run));
  return spec;
}

class GrammarTest : public ::testing::Test {
 protected:
  using Compiled = std::shared_ptr<const Grammar>;

  static const Tokenizer& tokenizer() {
    static const Tokenizer shared(awkward_vocabulary());
    return shared;
  }

  Compiled schema(std::string_view text) const {
    const Json parsed = parse_json(text, "the schema");
    return compiler.compile(Answer{.kind = Answer::Kind::json_schema, .schema = &parsed});
  }

  Compiled regex(std::string text) const {
    return compiler.compile(Answer{.kind = Answer::Kind::regex, .regex = std::move(text)});
  }

  Compiled tool(std::string_view parameters, Calls::Form form = Calls::Form::xml,
                bool strict = true) const {
    const Json parsed = parse_json(parameters, "the schema");
    return compiler.compile(Calls{{{"f", &parsed, strict}}, form});
  }

  static bool accepts(const Compiled& grammar, std::string_view text) {
    Matcher matcher(grammar);
    for (const Token token : tokenizer().encode(text)) {
      if (!matcher.allows(token)) return false;
      matcher.advance(token);
    }
    return matcher.complete();
  }

  static std::string call(std::initializer_list<std::pair<std::string, std::string>> arguments) {
    std::string text = "<tool_call>\n<function=f>\n";
    for (const auto& [key, value] : arguments)
      text += "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
    return text + "</function>\n</tool_call>";
  }

  std::vector<Compiled> assorted() const {
    const char* parameters = R"({"properties": {"a": {"type": "string"}, "b": {"type": "integer"},
        "z": {"type": ["string", "null"], "minLength": 2, "maxLength": 5}}, "required": ["z"]})";
    return {compiler.compile(Answer{}),
            schema(R"({"items": {"type": "string", "minLength": 2, "maxLength": 7}})"),
            schema(R"({"items": {"type": "string", "minLength": 3, "maxLength": 60}})"),
            schema(R"({"items": {"pattern": "^([a-z]{3}|[^a-z ]{2})+$", "maxLength": 8}})"),
            schema(R"({"items": {"anyOf": [{"format": "email"}, {"minimum": -9, "maximum": 1}]}})"),
            schema(R"({"properties": {"a": {"$ref": "#"}, "ab": {"enum": ["é", 1, [null]]}},
                       "additionalProperties": {"type": "string"}})"),
            regex("(.{2,4}\\n|[a-z]+é){1,3}"),
            tool(parameters),
            tool(parameters, Calls::Form::json)};
  }

  const Token end_token = kEnd;
  const Compiler compiler{tokenizer(), {&end_token, 1}};
};

// allows() reads a token byte by byte, with no trie, group or cache.
TEST_F(GrammarTest, MasksEqualTryingEveryToken) {
  std::mt19937 random(1);
  for (const Compiled& grammar : assorted()) {
    for (int steps = 0; steps < 200;) {
      Matcher matcher(grammar);
      random_reply(matcher, tokenizer(), kEnd, 80, random, [&](const std::vector<Token>& allowed) {
        std::vector<Token> expected;
        for (Token token = 0; token < static_cast<Token>(tokenizer().size()); ++token) {
          if (matcher.allows(token)) expected.push_back(token);
        }
        ++steps;
        ASSERT_EQ(allowed, expected);
      });
    }
  }
}

TEST_F(GrammarTest, RollingBackRestoresEachMask) {
  std::mt19937 random(2);
  for (const Compiled& grammar : assorted()) {
    Matcher matcher(grammar);
    std::vector<std::vector<Token>> masks{allowed_tokens(matcher, tokenizer())};
    for (int step = 0; step < 200; ++step) {
      if (random() % 6 == 0) {
        const std::size_t count = random() % std::min<std::size_t>(masks.size(), 6);
        matcher.roll_back(static_cast<int>(count));
        masks.resize(masks.size() - count);
        ASSERT_EQ(allowed_tokens(matcher, tokenizer()), masks.back());
      }
      matcher.advance(pick(masks.back(), "", tokenizer(), random));
      masks.push_back(allowed_tokens(matcher, tokenizer()));
    }
  }
}

TEST_F(GrammarTest, ThreadsThatShareACompilerSeeTheSameMasks) {
  const auto replies = [&] {
    std::mt19937 random(3);
    std::vector<std::optional<std::string>> written;
    for (const Compiled& grammar : assorted()) {
      Matcher matcher(grammar);
      written.push_back(random_reply(matcher, tokenizer(), kEnd, 200, random, [](const auto&) {}));
    }
    return written;
  };
  std::vector<decltype(replies())> results(3);
  {
    std::vector<std::jthread> threads;
    for (auto& result : results) threads.emplace_back([&] { result = replies(); });
  }
  EXPECT_THAT(results, ::testing::Each(replies()));
}

TEST_F(GrammarTest, AddedTokensAreNeverText) {
  Matcher matcher(regex("[\\s\\S]+"));
  for (const Token token : {kEnd, kOpen, kClose, kThinkEnd, kSpecial})
    EXPECT_FALSE(matcher.allows(token));
  matcher.advance('a');
  matcher.advance(kEnd);
  EXPECT_THAT(allowed_tokens(matcher, tokenizer()), ElementsAre(kEnd));
}

TEST_F(GrammarTest, AShortMaskIsNotOverrun) {
  for (const Compiled& grammar : {regex("[A!]"), regex("[!A\\x60-\\U0010ffff][\\s\\S]*")}) {
    std::vector<std::uint32_t> words = {~0U, 0, ~0U, 7};
    Matcher(grammar).mask(std::span(words).first(3));
    EXPECT_THAT(words, ElementsAre(0, 0, 2, 7));
  }
}

TEST_F(GrammarTest, StringsAreWellFormedAndCountCodePoints) {
  const Compiled two = schema(R"({"type": "string", "minLength": 2, "maxLength": 2})");
  for (const char* text : {R"("世👋")", R"("\ud83d\uDC4B\n")", R"("\/\u0000")"})
    EXPECT_TRUE(accepts(two, text)) << text;
  for (const char* text : {R"("👋")", R"("abc")", R"("a\ud83d")", R"("\udc4ba")",
                           R"("\ud83d\u0041")", R"("a\x")", "\"a\n\"", "\"a\xC0\x80\"",
                           "\"a\xE0\x80\x80\"", "\"a\xED\xA0\x80\"", "\"a\xF4\x90\x80\x80\""})
    EXPECT_FALSE(accepts(two, text)) << text;
}

TEST_F(GrammarTest, RunsOfSpaceAndDigitsEnd) {
  const Compiled any = compiler.compile(Answer{});
  EXPECT_TRUE(accepts(any, "\n\n{\n  \"a\": [-1.5e-7, {}]\n}"));
  EXPECT_FALSE(accepts(any, "{\n    }"));  // Five tokens of white space.
  for (const std::string& text :
       {std::string("[]"), std::string("{} "), "{" + std::string(200, ' ') + "}",
        "{" + std::string(9, '\n') + "}", "{\"a\":" + std::string(21, '1') + "}",
        "{\"a\":0." + std::string(21, '1') + "}"})
    EXPECT_FALSE(accepts(any, text)) << text;
}

TEST_F(GrammarTest, XmlParametersComeInAnyOrderButOnce) {
  const Compiled grammar = tool(R"({"properties": {"a": {"type": "string"},
      "b": {"type": "integer"}, "c": {"items": {"type": "string"}}}, "required": ["a"]})");
  EXPECT_TRUE(accepts(grammar, call({{"b", "3"}, {"a", "if a < b:\n  \"</p>\"\n"}})));
  EXPECT_TRUE(accepts(grammar, call({{"a", ""}}) + "\n" + call({{"a", "x"}, {"c", "[\"y\"]"}})));
  for (const std::string& text :
       {call({{"b", "3"}}), call({{"a", "x"}, {"a", "x"}}), call({{"a", "x"}, {"b", "x"}}),
        call({{"a", "x"}, {"d", "x"}}), call({{"a", "x\n<parameter=b>"}}),
        "Sure. " + call({{"a", "x"}}), call({{"a", "x"}, {"c", "[\"</parameter></function>\"]"}})})
    EXPECT_FALSE(accepts(grammar, text)) << text;
}

TEST_F(GrammarTest, CallsOrAnAnswer) {
  const Compiled grammar =
      compiler.compile(Calls{{{"f"}}, Calls::Form::json, false},
                       Answer{.kind = Answer::Kind::choice, .choices = {"yes", "yes!", "不"}});
  const std::string one = "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";
  for (const char* text : {"yes", "yes!", "不", one.c_str()})
    EXPECT_TRUE(accepts(grammar, text)) << text;
  for (const std::string& text : {std::string(" yes"), std::string("ye"), one + one, one + "yes"})
    EXPECT_FALSE(accepts(grammar, text)) << text;
}

TEST_F(GrammarTest, OnlyAStrictToolIsRefusedAKeyword) {
  const char* parameters = R"({"required": ["a"], "properties": {
      "a": {"type": "array", "items": {"type": "integer"}, "uniqueItems": true},
      "b": {"type": "string", "pattern": "\\bx"}, "c": {"if": {}, "then": {}}}})";
  EXPECT_THAT([&] { tool(parameters); },
              ThrowsMessage<Error>(HasSubstr("tool 'f': 'uniqueItems' at #/properties/a")));
  const Compiled lenient = tool(parameters, Calls::Form::xml, false);
  EXPECT_TRUE(accepts(lenient, call({{"a", "[1, 1]"}, {"b", "y"}, {"c", "z"}})));
  EXPECT_FALSE(accepts(lenient, call({{"a", "[true]"}})));
}

TEST_F(GrammarTest, AToolTakesAsLongAPatternAsAnAnswerDoes) {
  const Compiled grammar =
      tool(R"({"properties": {"a": {"type": "string", "pattern": "^.{1,2000}$"},
      "b": {"type": "array", "items": {"pattern": "^.{1,2000}$"}}}})");
  EXPECT_TRUE(accepts(grammar, call({{"a", "x"}, {"b", R"(["y"])"}})));
  EXPECT_FALSE(accepts(grammar, call({{"a", "x</parameter>"}})));
}

// Each [ doubles the number of stacks, and the last of them is freed from 30,000 levels down.
TEST_F(GrammarTest, DeepAmbiguityStaysCheap) {
  Matcher matcher(schema(R"({"anyOf": [{"items": {"$ref": "#"}, "maxItems": 3},
                                       {"items": {"$ref": "#"}, "maxItems": 4}]})"));
  for (int depth = 0; depth < 30'000; ++depth) matcher.advance('[');
  EXPECT_THAT(allowed_tokens(matcher, tokenizer()), ::testing::Contains(']'));
}

TEST_F(GrammarTest, AskingAgainGivesTheSameGrammar) {
  EXPECT_EQ(regex("a+"), regex("a+"));
  EXPECT_NE(tool("{}"), tool("{}", Calls::Form::json));
}

TEST(CacheTest, DropsTheLeastRecentlyUsed) {
  struct Large {
    static std::size_t bytes() { return 10'000; }
  };
  Cache<Large> cache(25'000);
  std::string made;
  for (const char key : std::string("abacab")) {
    cache.get({&key, 1}, [&] {
      made += key;
      return Large{};
    });
  }
  EXPECT_EQ(made, "abcb");
}

}  // namespace
}  // namespace headrace::text::grammar
