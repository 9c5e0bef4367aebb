// How each family prepares text for BPE, for the files that name a family and do not spell it out.
#pragma once

#include <array>
#include <string_view>

#include "text/tokenizer_spec.h"

namespace headrace::text {

inline constexpr std::string_view kDigitPattern = R"(\p{N})";
inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

struct TokenizerFamily {
  std::array<std::string_view, 2> patterns;  // The second may be empty.
  bool nfc = false;
  bool ignore_merges = false;

  void apply_to(TokenizerSpec& spec) const {
    spec.split_patterns.clear();
    for (const std::string_view pattern : patterns) {
      if (!pattern.empty()) spec.split_patterns.emplace_back(pattern);
    }
    spec.nfc = nfc;
    spec.ignore_merges = ignore_merges;
  }
};

inline constexpr TokenizerFamily kQwen35Family{
    .patterns = {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
                 R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    .nfc = true};

inline constexpr TokenizerFamily kQwen2Family{
    .patterns = {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                 R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    .nfc = true};

inline constexpr TokenizerFamily kLlama3Family{
    .patterns = {R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                 R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    .ignore_merges = true};

inline constexpr TokenizerFamily kSmolLmFamily{.patterns = {kDigitPattern, kGpt2Pattern}};

inline constexpr TokenizerFamily kGpt2Family{.patterns = {kGpt2Pattern}};

}  // namespace headrace::text
