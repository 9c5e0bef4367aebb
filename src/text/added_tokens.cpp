#include "text/added_tokens.h"

#include <algorithm>
#include <limits>
#include <span>
#include <tuple>

#include "text/unicode.h"
#include "text/utf8.h"

namespace headrace::text {
namespace {

void sort_and_join(std::vector<ProtectedRange>& ranges) {
  std::ranges::sort(ranges, {}, &ProtectedRange::begin);
  std::vector<ProtectedRange> joined;
  for (const ProtectedRange& range : ranges) {
    if (!joined.empty() && range.begin <= joined.back().end) {
      joined.back().end = std::max(joined.back().end, range.end);
    } else {
      joined.push_back(range);
    }
  }
  ranges = std::move(joined);
}

Utf8Sequence last_utf8_sequence(std::string_view bytes) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(4, bytes.size()); ++size) {
    const Utf8Sequence last = first_utf8_sequence(bytes.substr(bytes.size() - size));
    if (last.status == Utf8Sequence::Status::valid && last.size == size) return last;
  }
  return {kReplacementCharacter, 1, Utf8Sequence::Status::invalid};
}

bool touches_a_word(std::string_view before, std::string_view after) {
  return (!before.empty() && is_word_character(last_utf8_sequence(before).code_point)) ||
         (!after.empty() && is_word_character(first_utf8_sequence(after).code_point));
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty()) {
    const Utf8Sequence last = last_utf8_sequence(text);
    if (!is_white_space(last.code_point)) break;
    text.remove_suffix(last.size);
  }
  return text;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty()) {
    const Utf8Sequence first = first_utf8_sequence(text);
    if (!is_white_space(first.code_point)) break;
    text.remove_prefix(first.size);
  }
  return text;
}

}  // namespace

Protection::Protection(const EncodeOptions& options) {
  if (!options.parse_special) from_special_.push_back({0, std::numeric_limits<std::size_t>::max()});
  for (const ProtectedRange& range : options.protected_ranges) {
    if (range.begin >= range.end) continue;
    from_special_.push_back(range);
    if (range.protect == Protect::all_added) from_others_.push_back(range);
  }
  sort_and_join(from_special_);
  sort_and_join(from_others_);
}

bool Protection::forbids(const AddedToken& token, std::size_t begin) const {
  const std::vector<ProtectedRange>& ranges = token.special ? from_special_ : from_others_;
  const auto next = std::ranges::upper_bound(ranges, begin, {}, &ProtectedRange::end);
  return next != ranges.end() && next->begin < begin + token.spelling.size();
}

AddedTokenMatcher::AddedTokenMatcher(const std::vector<AddedToken>& tokens, bool normalized) {
  for (const AddedToken& token : tokens) {
    if (token.normalized != normalized) continue;
    tokens_.push_back(token);
    starts_a_token_[static_cast<unsigned char>(token.spelling[0])] = true;
  }
  std::ranges::sort(tokens_, {},
                    [](const AddedToken& token) { return std::tie(token.spelling, token.id); });
  const auto repeats = std::ranges::unique(tokens_, {}, &AddedToken::spelling);
  tokens_.erase(repeats.begin(), repeats.end());
}

// The sorted list serves as a trie: each byte narrows it to the spellings that go on that way.
const AddedToken* AddedTokenMatcher::longest_at(std::string_view text, std::size_t at,
                                                const Protection& protection) const {
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;
  for (std::size_t depth = 0; at + depth < text.size() && !candidates.empty(); ++depth) {
    const auto byte_at_depth = [depth](const AddedToken& token) {
      return static_cast<unsigned char>(token.spelling[depth]);
    };
    const auto [first, last] = std::ranges::equal_range(
        candidates, static_cast<unsigned char>(text[at + depth]), {}, byte_at_depth);
    candidates = {first, last};
    if (candidates.empty() || candidates.front().spelling.size() > depth + 1) continue;
    if (!protection.forbids(candidates.front(), at)) longest = &candidates.front();
    candidates = candidates.subspan(1);
  }
  return longest;
}

std::optional<AddedTokenMatcher::Match> AddedTokenMatcher::find(
    std::string_view text, std::size_t begin, std::size_t end, const Protection& protection) const {
  if (tokens_.empty()) return std::nullopt;
  text = text.substr(0, end);
  for (std::size_t at = begin; at < end; ++at) {
    if (!starts_a_token_[static_cast<unsigned char>(text[at])]) continue;
    const AddedToken* token = longest_at(text, at, protection);
    if (token == nullptr) continue;
    std::string_view before = text.substr(begin, at - begin);
    std::string_view after = text.substr(at + token->spelling.size());
    if (token->single_word && touches_a_word(text.substr(0, at), after)) {
      at += token->spelling.size() - 1;
      continue;
    }
    if (token->lstrip) before = without_trailing_space(before);
    if (token->rstrip) after = without_leading_space(after);
    return Match{token->id, begin + before.size(), end - after.size()};
  }
  return std::nullopt;
}

std::optional<Token> AddedTokenMatcher::find_exactly(std::string_view spelling) const {
  const auto token = std::ranges::lower_bound(tokens_, spelling, {}, &AddedToken::spelling);
  if (token == tokens_.end() || token->spelling != spelling) return std::nullopt;
  return token->id;
}

}  // namespace headrace::text
