// Finds added tokens' spellings in a text.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer_spec.h"

namespace headrace::text {

// Where in a text each kind of added token may not be matched.
class Protection {
 public:
  explicit Protection(const EncodeOptions& options);

  bool forbids(const AddedToken& token, std::size_t begin) const;

 private:
  // Sorted and disjoint.
  std::vector<ProtectedRange> from_special_;
  std::vector<ProtectedRange> from_others_;
};

class AddedTokenMatcher {
 public:
  struct Match {
    Token token;
    // With the white space that the token swallows.
    std::size_t begin;
    std::size_t end;
  };

  // Matches the tokens whose `normalized` flag has the given value.
  AddedTokenMatcher(const std::vector<AddedToken>& tokens, bool normalized);

  // The leftmost spelling within text[begin, end), and the longest if several start there.
  std::optional<Match> find(std::string_view text, std::size_t begin, std::size_t end,
                            const Protection& protection) const;

  std::optional<Token> find_exactly(std::string_view spelling) const;

 private:
  const AddedToken* longest_at(std::string_view text, std::size_t at,
                               const Protection& protection) const;

  std::vector<AddedToken> tokens_;  // Sorted by spelling.
  std::array<bool, 256> starts_a_token_{};
};

}  // namespace headrace::text
