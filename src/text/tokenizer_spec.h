// What defines a byte-level BPE tokenizer, and how to get it from a folder or from GGUF metadata.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"

namespace headrace::text {

inline constexpr std::size_t kMaxTokens = std::size_t{1} << 21;
inline constexpr std::size_t kMaxTokenBytes = 4096;

// A token that is cut out of the text by its spelling, before BPE sees the rest.
struct AddedToken {
  Token id = 0;
  std::string spelling;      // Plain UTF-8.
  bool special = false;      // <|im_end|> is special; <think> is not.
  bool lstrip = false;       // Swallows the white space before it.
  bool rstrip = false;       // Swallows the white space after it.
  bool single_word = false;  // Does not match next to a letter, a digit or an underscore.
  bool normalized = false;   // Matched second, in what the other added tokens leave.
};

struct TokenizerSpec {
  std::string source;  // The file that errors name.

  // By id, spelled in the byte-level alphabet (a space is "Ġ"). An empty string is a gap.
  std::vector<std::string> tokens;
  // "LEFT RIGHT" in the same alphabet, the first to be applied first.
  std::vector<std::string> merges;
  // An added token takes over its id, whatever `tokens` has there.
  std::vector<AddedToken> added_tokens;

  bool nfc = false;
  // The pre-tokeniser. Each pattern cuts the pieces that the one before left into its matches and
  // the text between them.
  std::vector<std::string> split_patterns;
  // A piece that is a token is taken whole, even if the merges would not reach it.
  bool ignore_merges = false;

  // What add_special puts around the text.
  std::vector<Token> prefix;
  std::vector<Token> suffix;
};

// Reads tokenizer.json, or else vocab.json and merges.txt, with tokenizer_config.json and
// config.json's model_type where they exist, to the effect that they have in transformers.
// Throws an Error that names the file and whatever in it is not byte-level BPE.
TokenizerSpec read_tokenizer_spec(const std::filesystem::path& folder);

// The values of a GGUF file's tokenizer.ggml.* keys.
struct GgufVocabulary {
  std::string source;  // The file that errors name.
  std::string model;
  std::string pre;  // Empty if absent.
  std::vector<std::string> tokens;
  std::vector<std::int32_t> token_types;  // Empty if absent.
  std::vector<std::string> merges;
  std::optional<std::int64_t> bos_token_id;
  std::optional<std::int64_t> eos_token_id;
  std::optional<bool> add_bos_token;
  std::optional<bool> add_eos_token;
};

// Throws an Error for a model or pre-tokeniser that is not known.
TokenizerSpec make_tokenizer_spec(GgufVocabulary vocabulary);

}  // namespace headrace::text
