#include "chat/draft_translator.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace headrace::chat {
namespace {

// Where the draft's tokenizer changes the text, it is aligned in stretches of about this length.
constexpr std::size_t kStretchTokens = 8;

bool have_same_tokens(const text::Tokenizer& one, const text::Tokenizer& other) {
  for (Token token = 0; token < static_cast<Token>(one.size()); ++token) {
    if (one.bytes(token) != other.bytes(token)) return false;
  }
  return true;
}

std::string bytes_of(const text::Tokenizer& tokenizer, std::span<const Token> tokens) {
  std::string bytes;
  for (const Token token : tokens) bytes += tokenizer.bytes(token);
  return bytes;
}

// Where each token starts, and then where the last ends.
std::vector<std::int64_t> offsets_of(const text::Tokenizer& tokenizer,
                                     std::span<const Token> tokens) {
  std::vector<std::int64_t> offsets{0};
  for (const Token token : tokens) {
    offsets.push_back(offsets.back() + std::ssize(tokenizer.bytes(token)));
  }
  return offsets;
}

bool starts_word(std::string_view bytes) { return bytes.starts_with(' '); }
bool starts_character(std::string_view bytes) { return bytes.empty() || (bytes[0] & 0xC0) != 0x80; }

}  // namespace

DraftTranslator::DraftTranslator(const text::Tokenizer& model, const text::TokenizerSpec& draft,
                                 int draft_rows)
    : model_(model),
      draft_(draft),
      token_count_(std::min(static_cast<int>(draft_.size()), draft_rows)),
      same_tokens_(have_same_tokens(model_, draft_)) {
  for (const Token token : draft.prefix) {
    if (!same_tokens_ && token < token_count_) draft_prefix_.push_back(token);
  }
}

engine::Translation DraftTranslator::translate(std::span<const Token> tokens) const {
  engine::Translation out{draft_prefix_, {}};
  if (!tokens.empty() && !out.tokens.empty() && counterpart(tokens[0]) == out.tokens.back()) {
    out.tokens.pop_back();
  }
  std::size_t run = 0;
  for (std::size_t index = 0; index < tokens.size(); ++index) {
    const std::optional<Token> token = counterpart(tokens[index]);
    if (!token) continue;
    add_text(tokens.subspan(run, index - run), out);
    run = index + 1;
    const int place = static_cast<int>(out.tokens.size());
    out.tokens.push_back(*token);
    out.own.push_back({place, place + 1});
  }
  add_text(tokens.subspan(run), out);
  return out;
}

// A control token that the draft lacks has none, and is spelled out as text.
std::optional<Token> DraftTranslator::counterpart(Token token) const {
  std::optional<Token> found;
  if (same_tokens_) {
    found = token;
  } else if (model_.is_added(token)) {
    found = draft_.find(model_.bytes(token));
  }
  return found && *found < token_count_ ? found : std::nullopt;
}

void DraftTranslator::add_text(std::span<const Token> run, engine::Translation& out) const {
  if (run.empty()) return;
  const std::vector<Token> whole = encode(run);
  if (bytes_of(draft_, whole) == bytes_of(model_, run)) {
    align(run, whole, out);
    return;
  }
  // The draft normalises, or lacks some bytes. In short stretches, the offsets cannot drift.
  while (!run.empty()) {
    const std::span<const Token> stretch = run.first(next_cut(run));
    align(stretch, encode(stretch), out);
    run = run.subspan(stretch.size());
  }
}

std::vector<Token> DraftTranslator::encode(std::span<const Token> run) const {
  const std::string bytes = bytes_of(model_, run);
  const text::ProtectedRange all{0, bytes.size()};
  std::vector<Token> tokens = draft_.encode(bytes, {.protected_ranges = {&all, 1}});
  std::erase_if(tokens, [&](Token token) { return token >= token_count_; });
  return tokens;
}

// Between words if it can, since the draft's tokenizer cuts there too.
std::size_t DraftTranslator::next_cut(std::span<const Token> run) const {
  const std::size_t most = std::min(run.size(), 2 * kStretchTokens);
  for (const auto suits : {starts_word, starts_character}) {
    for (std::size_t cut = kStretchTokens; cut < most; ++cut) {
      if (suits(model_.bytes(run[cut]))) return cut;
    }
  }
  return most;
}

// If the two spellings differ in length, each is stretched to the product of their lengths.
void DraftTranslator::align(std::span<const Token> run, std::span<const Token> encoded,
                            engine::Translation& out) const {
  const std::vector<std::int64_t> ours = offsets_of(model_, run);
  const std::vector<std::int64_t> theirs = offsets_of(draft_, encoded);
  const auto compare = [&](int their, std::size_t our) {
    return theirs[their] * ours.back() - ours[our] * theirs.back();
  };
  const int base = static_cast<int>(out.tokens.size());
  const int count = static_cast<int>(encoded.size());
  int first = 0;
  for (std::size_t index = 0; index < run.size(); ++index) {
    while (first < count && compare(first + 1, index) <= 0) ++first;
    int end = first;
    while (ours[index] < ours[index + 1] && end < count && compare(end, index + 1) < 0) ++end;
    out.own.push_back({base + first, base + end});
  }
  out.tokens.insert(out.tokens.end(), encoded.begin(), encoded.end());
}

}  // namespace headrace::chat
