// Makes a TokenizerSpec from GGUF metadata.

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "text/tokenizer_families.h"
#include "text/tokenizer_spec.h"

namespace headrace::text {
namespace {

enum class TokenType : std::int32_t { normal = 1, unknown, control, user_defined, unused, byte };

struct PreTokenizer {
  std::string_view name;
  const TokenizerFamily* family;
};

constexpr auto kPreTokenizers = std::to_array<PreTokenizer>({
    {"qwen35", &kQwen35Family},
    {"qwen2", &kQwen2Family},
    {"deepseek-r1-qwen", &kQwen2Family},
    {"llama-bpe", &kLlama3Family},
    {"llama3", &kLlama3Family},
    {"llama-v3", &kLlama3Family},
    {"smollm", &kSmolLmFamily},
    {"starcoder", &kSmolLmFamily},
    {"refact", &kSmolLmFamily},
    {"gpt-2", &kGpt2Family},
    {"phi-2", &kGpt2Family},
});

const TokenizerFamily& find_family(const GgufVocabulary& vocabulary) {
  if (vocabulary.model != "gpt2") {
    fail("{}: tokenizer.ggml.model is '{:.80}'{}, expected 'gpt2' (byte-level BPE)",
         vocabulary.source, vocabulary.model,
         vocabulary.model == "llama" ? " (SentencePiece)" : "");
  }
  std::string names;
  for (const PreTokenizer& known : kPreTokenizers) {
    if (known.name == vocabulary.pre) return *known.family;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", known.name);
  }
  fail("{}: tokenizer.ggml.pre is {}, expected one of {}", vocabulary.source,
       vocabulary.pre.empty() ? "missing" : fmt::format("'{:.80}'", vocabulary.pre), names);
}

void apply_token_types(const std::vector<std::int32_t>& types, TokenizerSpec& spec) {
  if (!types.empty() && types.size() != spec.tokens.size()) {
    fail("{}: tokenizer.ggml.token_type has {} entries, expected one for each of {} tokens",
         spec.source, types.size(), spec.tokens.size());
  }
  for (std::size_t id = 0; id < types.size(); ++id) {
    const auto type = static_cast<TokenType>(types[id]);
    std::string& token = spec.tokens[id];
    if (type == TokenType::unused) token.clear();
    const bool special = type == TokenType::control || type == TokenType::unknown;
    if (token.empty() || !(special || type == TokenType::user_defined)) continue;
    spec.added_tokens.push_back(
        {.id = static_cast<Token>(id), .spelling = token, .special = special});
    // An added token is stored as plain text, which only in visible ASCII is also its spelling in
    // the byte-level alphabet.
    if (!std::ranges::all_of(token, [](char byte) { return byte > ' ' && byte <= '~'; })) {
      token.clear();
    }
  }
}

Token required_id(std::optional<std::int64_t> id, std::string_view name,
                  const TokenizerSpec& spec) {
  if (!id || *id < 0 || std::cmp_greater_equal(*id, spec.tokens.size())) {
    fail("{}: tokenizer.ggml.{}_token_id is {}, expected an id below {} to add to every text",
         spec.source, name, id ? std::to_string(*id) : "missing", spec.tokens.size());
  }
  return static_cast<Token>(*id);
}

}  // namespace

TokenizerSpec make_tokenizer_spec(GgufVocabulary vocabulary) {
  const TokenizerFamily& family = find_family(vocabulary);
  TokenizerSpec spec;
  spec.source = std::move(vocabulary.source);
  spec.tokens = std::move(vocabulary.tokens);
  spec.merges = std::move(vocabulary.merges);
  family.apply_to(spec);
  apply_token_types(vocabulary.token_types, spec);

  // Early Llama 3 files lack the flag, although the model needs its BOS.
  if (vocabulary.add_bos_token.value_or(&family == &kLlama3Family && vocabulary.bos_token_id)) {
    spec.prefix = {required_id(vocabulary.bos_token_id, "bos", spec)};
  }
  if (vocabulary.add_eos_token.value_or(false)) {
    spec.suffix = {required_id(vocabulary.eos_token_id, "eos", spec)};
  }
  return spec;
}

}  // namespace headrace::text
