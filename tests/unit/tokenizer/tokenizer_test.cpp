// Agreement with transformers on whole vocabularies is in tests/e2e/test_tokenizer.py.

#include "text/tokenizer.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <random>
#include <thread>

#include "base/error.h"
#include "base/json.h"
#include "support/files.h"
#include "text/utf8.h"

namespace headrace::text {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

// A byte's id is its value, and these follow.
enum : Token { kAa = 256, kAaaa, kAb, kTwoSpaces, kAbc, kEnd, kGap, kThink, kThinkLine, kAccent };

GgufVocabulary small_vocabulary(std::string pre = "qwen35") {
  GgufVocabulary vocabulary;
  vocabulary.source = "small.gguf";
  vocabulary.model = "gpt2";
  vocabulary.pre = std::move(pre);
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool hidden = byte <= 32 || (byte >= 127 && byte <= 160) || byte == 173;
    append_utf8(hidden ? next++ : byte, vocabulary.tokens.emplace_back());
  }
  vocabulary.token_types.assign(256, 1);
  vocabulary.tokens.insert(vocabulary.tokens.end(),
                           {"aa", "aaaa", "ab", "ĠĠ", "abc", "<|end|>", "[PAD]", "<think>",
                            "<think>\n", "<é>", "[PAD]"});
  vocabulary.token_types.insert(vocabulary.token_types.end(), {1, 1, 1, 1, 1, 3, 5, 4, 4, 4, 5});
  vocabulary.merges = {"a a", "aa aa", "a b", "Ġ Ġ"};
  return vocabulary;
}

const Tokenizer& small() {
  static const Tokenizer kTokenizer(make_tokenizer_spec(small_vocabulary()));
  return kTokenizer;
}

std::string joined_bytes(const std::vector<Token>& tokens) {
  std::string bytes;
  for (const Token token : tokens) bytes += small().bytes(token);
  return bytes;
}

std::vector<Token> encode_protected(std::string_view text, std::vector<ProtectedRange> ranges) {
  return small().encode(text, {.protected_ranges = ranges});
}

TEST(Tokenizer, GivesUpOnlyPastTheMostTokens) {
  const std::vector<std::string> parts{"a", "aaaaaaaa", "b", " ", "    ", "<think>", "e\u0301"};
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::string text;
    for (int i = 0; i <= round % 20; ++i) text += parts[random() % parts.size()];
    const std::vector<Token> tokens = small().encode(text);
    EXPECT_EQ(small().encode(text, {.most_tokens = tokens.size()}), tokens);
    EXPECT_THROW(small().encode(text, {.most_tokens = tokens.size() - 1}), TooManyTokens);
  }
}

TEST(Tokenizer, SaysWhereEachTokenStarts) {
  // NFC shortens the accents and the kelvin sign, and lengthens U+0958.
  const std::vector<std::string> parts{"aaaaa", "ab",      " ",      "\n",     "<think>", "<|end|>",
                                       "\xff",  "e\u0301", "\u212a", "\u0958", " x"};
  std::mt19937 random(1);
  std::vector<std::uint32_t> starts;
  for (int round = 0; round < 300; ++round) {
    std::string text;
    for (int i = 0; i < 30; ++i) text += parts[random() % parts.size()];
    const std::vector<Token> tokens = small().encode(text, {.starts = &starts});
    ASSERT_EQ(starts.size(), tokens.size());
    std::vector<std::uint32_t> expected;
    for (std::uint32_t at = 0; at < text.size(); ++at) {
      if (text[at] == 'x' || text[at] == '<') expected.push_back(at);
    }
    std::vector<std::uint32_t> found;
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      if (tokens[i] == 'x' || small().is_added(tokens[i])) found.push_back(starts[i]);
    }
    EXPECT_EQ(found, expected) << text;
    EXPECT_TRUE(std::ranges::is_sorted(starts)) << text;
  }
}

TEST(Tokenizer, GivesTransformersIdsForThePocketModel) {
  SKIP_WITHOUT_SHARED();
  const Json reference = read_json_file("models/pocket/tokenizer-cases.json");
  ASSERT_FALSE(reference["cases"].empty());
  for (const char* folder : {"hf", "mlx-4bit"}) {
    const Tokenizer tokenizer(read_tokenizer_spec(testing::kShared / "pocket" / folder));
    EXPECT_EQ(tokenizer.size(), 976U + 33);
    for (const Json& one : reference["cases"]) {
      const auto ids = one["ids"].get<std::vector<Token>>();
      EXPECT_EQ(tokenizer.encode(one["text"].get<std::string>()), ids) << one["text"];
      EXPECT_EQ(tokenizer.decode(ids), one["decoded"].get<std::string>());
    }
  }
}

TEST(Tokenizer, MergesTheLowestRankFirstAndTheLeftmostOnATie) {
  EXPECT_THAT(small().encode("aab"), ElementsAre(kAa, 'b'));
  EXPECT_THAT(small().encode("aaaaaaab"), ElementsAre(kAaaa, kAa, kAb));
}

TEST(Tokenizer, DescribesItsTokens) {
  EXPECT_EQ(small().size(), kAccent + 1U);
  EXPECT_EQ(small().bytes(kTwoSpaces), "  ");
  EXPECT_EQ(small().bytes(kAccent), "<é>");
  for (const Token none : {-1, Token{kGap}, kAccent + 1, 1 << 30}) {
    EXPECT_EQ(small().bytes(none), "");
    EXPECT_FALSE(small().is_added(none));
  }
  EXPECT_TRUE(small().is_special(kEnd));
  EXPECT_TRUE(small().is_added(kThink) && !small().is_special(kThink));
  EXPECT_EQ(small().find("  "), kTwoSpaces);
  EXPECT_EQ(small().find("<think>\n"), kThinkLine);
  EXPECT_EQ(small().find("[PAD]"), std::nullopt);
  EXPECT_EQ(small().find(""), std::nullopt);
  EXPECT_EQ(small().decode(std::vector<Token>{kThink, 0xE4, kEnd}, true), "<think>\uFFFD");
}

TEST(Tokenizer, MatchesTheLongestAddedToken) {
  EXPECT_THAT(small().encode("<think>\n<think><é>"), ElementsAre(kThinkLine, kThink, kAccent));
}

TEST(Tokenizer, WithoutParseSpecialStillMatchesOtherAddedTokens) {
  EXPECT_THAT(small().encode("<|end|><think>", {.parse_special = false}),
              AllOf(Not(Contains(kEnd)), Contains(kThink)));
}

TEST(ProtectedRanges, ChooseWhichKindStaysText) {
  const std::string text = "<|end|><think>";
  EXPECT_THAT(encode_protected(text, {{0, 14, Protect::special}}),
              AllOf(Not(Contains(kEnd)), Contains(kThink)));
  EXPECT_EQ(encode_protected(text, {{0, 14, Protect::all_added}}),
            std::vector<Token>(text.begin(), text.end()));
}

TEST(ProtectedRanges, OneByteInsideIsEnough) {
  const std::string text = "a<|end|>b";
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool outside = at == 0 || at == 8;
    EXPECT_EQ(encode_protected(text, {{at, at + 1}}).size(), outside ? 3 : text.size()) << at;
    EXPECT_EQ(encode_protected(text, {{at, at}}).size(), 3U) << at;
  }
}

TEST(ProtectedRanges, LeaveAShorterTokenThatEndsBeforeThem) {
  EXPECT_THAT(encode_protected("<think>\n", {{7, 8}}), ElementsAre(kThink, '\n'));
}

TEST(ProtectedRanges, DoNotCutTheText) {
  EXPECT_THAT(encode_protected("aaaa", {{1, 3}}), ElementsAre(kAaaa));
  EXPECT_EQ(encode_protected("e\u0301", {{1, 3}}), small().encode("\u00E9"));
}

TEST(ProtectedRanges, MayComeInAnyOrderAndOverlap) {
  constexpr std::size_t kCount = 12;
  constexpr std::size_t kSize = 7;
  std::string text;
  for (std::size_t i = 0; i < kCount; ++i) text += "<|end|>";
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    std::vector<ProtectedRange> ranges(random() % 5);
    std::array<bool, kCount> touched{};
    for (ProtectedRange& range : ranges) {
      range.begin = random() % text.size();
      range.end = range.begin + (random() % 30);
      for (std::size_t at = range.begin; at < std::min(range.end, text.size()); ++at) {
        touched[at / kSize] = true;
      }
    }
    std::vector<Token> expected;
    for (const bool is_text : touched) {
      if (is_text) expected.insert(expected.end(), text.begin(), text.begin() + kSize);
      if (!is_text) expected.push_back(kEnd);
    }
    ASSERT_EQ(encode_protected(text, ranges), expected);
  }
}

TEST(ProtectedRanges, HoldWhenAWholePieceSpellsAnAddedToken) {
  GgufVocabulary vocabulary = small_vocabulary("llama-bpe");
  vocabulary.tokens[kEnd] = "END";
  const Tokenizer tokenizer(make_tokenizer_spec(vocabulary));
  EXPECT_THAT(tokenizer.encode("END", {.parse_special = false}), ElementsAre('E', 'N', 'D'));
}

TEST(Tokenizer, KeepsBytesThatAreNotUtf8) {
  const std::string alphabet("aa b\n'1\0\x80\xBF\xC2\xED\xF0\xFF", 14);
  std::mt19937 random(3);
  for (int round = 0; round < 2000; ++round) {
    std::string text(random() % 24, ' ');
    for (char& byte : text) byte = alphabet[random() % alphabet.size()];
    ASSERT_EQ(joined_bytes(small().encode(text)), text);
  }
}

// Quadratic work on any of these would take many minutes.
TEST(Tokenizer, TakesAMegabyteOfOneThingInStride) {
  for (const std::string unit : {"a", " ", "\n", " \n", "\u3000", "7", "!", "<", "<|end", "<|end|>",
                                 "\xFF", "\u0301\u0316"}) {
    std::string text;
    while (text.size() < 1'000'000) text += unit;
    text += 'x';
    const auto start = std::chrono::steady_clock::now();
    EXPECT_EQ(joined_bytes(small().encode(text)).size(), text.size()) << unit;
    EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(10)) << unit;
  }
}

TEST(Tokenizer, SurvivesAPatternThatNeedsStackForEachRepeat) {
  TokenizerSpec spec = make_tokenizer_spec(small_vocabulary());
  spec.split_patterns = {R"((?:a|bc)+(?!d))"};
  EXPECT_EQ(Tokenizer(spec).encode(std::string(100'000, 'a')), std::vector<Token>(25'000, kAaaa));
}

TEST(Tokenizer, GivesUpOnAPatternThatBacktracksWithoutEnd) {
  TokenizerSpec spec = make_tokenizer_spec(small_vocabulary());
  spec.split_patterns = {R"((a|aa)+\d)"};
  EXPECT_THAT([&] { Tokenizer(spec).encode(std::string(200, 'a')); },
              ThrowsMessage<Error>(HasSubstr("small.gguf: the pre-tokeniser's pattern cannot")));
}

TEST(Tokenizer, ServesThreadsAtOnce) {
  const auto repeat = [](const std::string& text, const std::vector<Token>& expected) {
    for (int round = 0; round < 2000; ++round) ASSERT_EQ(small().encode(text), expected);
  };
  const std::jthread other(repeat, "aaaa ab<think>", std::vector<Token>{kAaaa, ' ', kAb, kThink});
  repeat("ab   aa", {kAb, kTwoSpaces, ' ', kAa});
}

TEST(GgufVocabulary, TakesItsPipelineFromThePreName) {
  const auto encode = [](const char* pre, std::string_view text) {
    return Tokenizer(make_tokenizer_spec(small_vocabulary(pre))).encode(text);
  };
  EXPECT_THAT(encode("llama-bpe", "abc"), ElementsAre(kAbc));
  EXPECT_THAT(encode("qwen2", "abc"), ElementsAre(kAb, 'c'));
  EXPECT_THAT(encode("qwen2", "e\u0301"), ElementsAre(0xC3, 0xA9));
  EXPECT_THAT(encode("gpt-2", "e\u0301"), ElementsAre('e', 0xCC, 0x81));
  EXPECT_THAT(encode("smollm", "  1"), ElementsAre(kTwoSpaces, '1'));
  EXPECT_THAT(encode("gpt-2", "  1"), ElementsAre(' ', ' ', '1'));
}

TEST(GgufVocabulary, AddsBosAndEosAsItsFlagsSay) {
  GgufVocabulary vocabulary = small_vocabulary("llama-bpe");
  vocabulary.bos_token_id = kThink;
  vocabulary.eos_token_id = kEnd;
  const auto encode = [&](bool add_special) {
    return Tokenizer(make_tokenizer_spec(vocabulary)).encode("a", {.add_special = add_special});
  };
  EXPECT_THAT(encode(false), ElementsAre('a'));
  EXPECT_THAT(encode(true), ElementsAre(kThink, 'a'));
  vocabulary.add_bos_token = false;
  vocabulary.add_eos_token = true;
  EXPECT_THAT(encode(true), ElementsAre('a', kEnd));
}

TEST(GgufVocabulary, RefusesByName) {
  const auto expect_refusal = [](void (*spoil)(GgufVocabulary&), const char* message) {
    GgufVocabulary vocabulary = small_vocabulary();
    spoil(vocabulary);
    EXPECT_THAT([&] { Tokenizer{make_tokenizer_spec(vocabulary)}; },
                ThrowsMessage<Error>(AllOf(HasSubstr("small.gguf"), HasSubstr(message))));
  };
  expect_refusal([](GgufVocabulary& v) { v.model = "llama"; }, "SentencePiece");
  expect_refusal([](GgufVocabulary& v) { v.pre = "tekken"; }, "'tekken', expected one of qwen35");
  expect_refusal([](GgufVocabulary& v) { v.pre = ""; }, "pre is missing");
  expect_refusal([](GgufVocabulary& v) { v.token_types.pop_back(); }, "token_type has 266");
  expect_refusal([](GgufVocabulary& v) { v.merges[1] = "aa"; }, "merge 1 is 'aa'");
  expect_refusal([](GgufVocabulary& v) { v.merges[1] = "x y"; }, "'x y', needs a token");
  expect_refusal([](GgufVocabulary& v) { v.add_bos_token = true; }, "bos_token_id is missing");
  expect_refusal([](GgufVocabulary& v) { v.tokens[kAbc].assign(5000, 'a'); }, "5000 bytes");
  expect_refusal([](GgufVocabulary& v) { v.token_types.assign(v.tokens.size(), 5); }, "no tokens");
}

}  // namespace
}  // namespace headrace::text
