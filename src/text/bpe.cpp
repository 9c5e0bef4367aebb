#include "text/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <string>
#include <utility>

#include "base/error.h"
#include "text/byte_alphabet.h"

namespace headrace::text {
namespace {

// Vocabularies converted from tiktoken list every way to split each token.
constexpr std::size_t kMaxMerges = 2 * kMaxTokens;

std::size_t slot_count(const TokenizerSpec& spec) {
  if (spec.merges.size() > kMaxMerges) {
    fail("{}: has {} merges, expected at most {}", spec.source, spec.merges.size(), kMaxMerges);
  }
  return std::bit_ceil(2 * spec.merges.size() + 1);
}

}  // namespace

Bpe::Bpe(const TokenizerSpec& spec, const Vocabulary& vocabulary) : slots_(slot_count(spec)) {
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    byte_tokens_[byte] = vocabulary.find(std::string(1, static_cast<char>(byte)));
    if (byte_tokens_[byte]) byte_shares_[byte] = 1;
  }
  for (Token token = 0; std::cmp_less(token, vocabulary.size()); ++token) {
    const std::string_view held = vocabulary.bytes(token);
    for (const unsigned char byte : held) {
      byte_shares_[byte] = std::min(byte_shares_[byte], 1 / static_cast<double>(held.size()));
    }
  }
  std::string bytes;
  for (std::uint32_t rank = 0; rank < spec.merges.size(); ++rank) {
    const std::string_view merge = spec.merges[rank];
    const std::size_t space = merge.find(' ');
    if (space == std::string_view::npos) {
      fail("{}: merge {} is '{:.80}', expected two tokens with a space between", spec.source, rank,
           merge);
    }
    // No text reaches a merge that is spelled outside the alphabet.
    bytes.clear();
    if (!append_spelled_bytes(merge.substr(0, space), bytes)) continue;
    const std::size_t left_size = bytes.size();
    if (!append_spelled_bytes(merge.substr(space + 1), bytes)) continue;

    const std::string_view joined = bytes;
    const std::optional<Token> left = vocabulary.find(joined.substr(0, left_size));
    const std::optional<Token> right = vocabulary.find(joined.substr(left_size));
    const std::optional<Token> merged = vocabulary.find(joined);
    if (!left || !right || !merged) {
      fail("{}: merge {}, '{:.80}', needs a token that is not in the vocabulary", spec.source, rank,
           merge);
    }
    slots_[slot_of(*left, *right)] = {*left, *right, *merged, rank};
  }
}

std::size_t Bpe::slot_of(Token left, Token right) const {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const std::uint64_t pair = (static_cast<std::uint64_t>(left) * kMaxTokens) + right;
  const std::size_t mask = slots_.size() - 1;
  for (std::size_t slot = (pair * kGoldenRatio) >> 40;; ++slot) {
    const Merge& merge = slots_[slot & mask];
    if (merge.rank == kNone || (merge.left == left && merge.right == right)) return slot & mask;
  }
}

void Bpe::consider(std::uint32_t position, Scratch& scratch) const {
  Scratch::Symbol& symbol = scratch.symbols_[position];
  symbol.rank = kNone;
  if (symbol.next == kNone) return;
  const Merge& merge = slots_[slot_of(symbol.token, scratch.symbols_[symbol.next].token)];
  if (merge.rank == kNone) return;
  symbol.rank = merge.rank;
  symbol.merged = merge.merged;
  scratch.candidates_.push_back((std::uint64_t{merge.rank} << 32) | position);
  std::push_heap(scratch.candidates_.begin(), scratch.candidates_.end(), std::greater());
}

std::size_t Bpe::fewest_tokens(std::string_view piece) const {
  double tokens = 0;
  for (const unsigned char byte : piece) tokens += byte_shares_[byte];
  return static_cast<std::size_t>(tokens);
}

void Bpe::encode(std::string_view piece, Scratch& scratch, std::vector<Token>& out) const {
  std::vector<Scratch::Symbol>& symbols = scratch.symbols_;
  symbols.clear();
  symbols.reserve(piece.size());
  for (const char byte : piece) {
    const std::optional<Token> token = byte_tokens_[static_cast<unsigned char>(byte)];
    const auto position = static_cast<std::uint32_t>(symbols.size());
    if (token) symbols.push_back({*token, 0, kNone, position - 1, position + 1});
  }
  if (symbols.empty()) return;
  symbols.front().previous = kNone;
  symbols.back().next = kNone;
  for (std::uint32_t position = 0; position < symbols.size(); ++position) {
    consider(position, scratch);
  }

  std::vector<std::uint64_t>& candidates = scratch.candidates_;
  while (!candidates.empty()) {
    std::pop_heap(candidates.begin(), candidates.end(), std::greater());
    const std::uint64_t candidate = candidates.back();
    candidates.pop_back();
    const auto position = static_cast<std::uint32_t>(candidate);
    Scratch::Symbol& symbol = symbols[position];
    // An earlier merge may have changed this pair since it was queued.
    if (symbol.rank != candidate >> 32) continue;

    Scratch::Symbol& absorbed = symbols[symbol.next];
    absorbed.rank = kNone;
    symbol.token = symbol.merged;
    symbol.next = absorbed.next;
    if (symbol.next != kNone) symbols[symbol.next].previous = position;
    consider(position, scratch);
    if (symbol.previous != kNone) consider(symbol.previous, scratch);
  }
  for (std::uint32_t position = 0; position != kNone; position = symbols[position].next) {
    out.push_back(symbols[position].token);
  }
}

}  // namespace headrace::text
