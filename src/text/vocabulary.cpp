#include "text/vocabulary.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/error.h"
#include "text/byte_alphabet.h"

namespace headrace::text {
namespace {

constexpr Token kFree = -1;
constexpr std::size_t kMaxBlockBytes = std::size_t{256} << 20;

// Added tokens' spellings by id, over the whole vocabulary.
std::vector<std::string_view> added_spellings(const TokenizerSpec& spec) {
  std::vector<std::string_view> spellings(spec.tokens.size());
  for (const AddedToken& added : spec.added_tokens) {
    if (added.id < 0 || std::cmp_greater_equal(added.id, kMaxTokens)) {
      fail("{}: an added token has id {}, expected 0 to {}", spec.source, added.id, kMaxTokens - 1);
    }
    if (added.spelling.empty()) fail("{}: added token {} is empty", spec.source, added.id);
    spellings.resize(std::max<std::size_t>(spellings.size(), added.id + 1));
    spellings[added.id] = added.spelling;
  }
  return spellings;
}

}  // namespace

Vocabulary::Vocabulary(const TokenizerSpec& spec)
    : offsets_{0}, slots_(std::bit_ceil(2 * spec.tokens.size() + 1), kFree) {
  if (spec.tokens.size() > kMaxTokens) {
    fail("{}: has {} tokens, expected at most {}", spec.source, spec.tokens.size(), kMaxTokens);
  }
  const std::vector<std::string_view> added = added_spellings(spec);
  offsets_.reserve(added.size() + 1);
  for (std::size_t id = 0; id < added.size(); ++id) {
    const std::string_view entry = id < spec.tokens.size() ? spec.tokens[id] : std::string_view();
    const bool replaced = !added[id].empty() && added[id] != entry;
    const bool in_alphabet = !replaced && !entry.empty() && append_spelled_bytes(entry, block_);
    if (!in_alphabet) block_ += replaced ? added[id] : entry;

    const std::size_t token_size = block_.size() - offsets_.back();
    if (token_size > kMaxTokenBytes) {
      fail("{}: token {} has {} bytes, expected at most {}", spec.source, id, token_size,
           kMaxTokenBytes);
    }
    if (block_.size() > kMaxBlockBytes) {
      fail("{}: the tokens have more than {} bytes in all", spec.source, kMaxBlockBytes);
    }
    offsets_.push_back(static_cast<std::uint32_t>(block_.size()));
    if (!in_alphabet) continue;
    Token& slot = slots_[slot_of(bytes(static_cast<Token>(id)))];
    if (slot == kFree) slot = static_cast<Token>(id);
  }
  if (block_.empty()) fail("{}: the vocabulary has no tokens", spec.source);
  while (bytes(static_cast<Token>(size() - 1)).empty()) offsets_.pop_back();
  block_.shrink_to_fit();
}

std::string_view Vocabulary::bytes(Token token) const {
  if (token < 0 || std::cmp_greater_equal(token, size())) return {};
  return {block_.data() + offsets_[token], offsets_[token + 1] - offsets_[token]};
}

std::optional<Token> Vocabulary::find(std::string_view bytes) const {
  const Token token = slots_[slot_of(bytes)];
  if (token == kFree) return std::nullopt;
  return token;
}

std::size_t Vocabulary::slot_of(std::string_view bytes) const {
  const std::size_t mask = slots_.size() - 1;
  std::size_t slot = std::hash<std::string_view>()(bytes) & mask;
  while (slots_[slot] != kFree && this->bytes(slots_[slot]) != bytes) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace headrace::text
