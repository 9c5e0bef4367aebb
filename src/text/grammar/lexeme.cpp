#include "text/grammar/lexeme.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <string_view>
#include <utility>

#include "text/grammar/char_set.h"

namespace headrace::text::grammar {
namespace {

constexpr char32_t kFirstHigh = 0xD800;
constexpr char32_t kFirstLow = 0xDC00;
constexpr char32_t kLastLow = 0xDFFF;

char32_t from_surrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - kFirstHigh) << 10) + (low - kFirstLow);
}

}  // namespace

Lexeme::Lexeme(Language language, Spelling spelling, Count length, Budget& budget)
    : language_(std::move(language)), spelling_(spelling), length_(length) {
  if (length.covers({})) return;
  const int states = dfa().size();
  shortest_ = dfa().distances();
  for (std::size_t row = 0; row <= length.least; ++row) {
    for (int state = 0; state < states; ++state) {
      budget.spend(2 + dfa()[state].edges.size());
      if (row == 0) continue;
      std::uint32_t best = kUnbounded;
      for (const Edge& edge : dfa()[state].edges)
        best = std::min(best, shortest_[(row - 1) * states + edge.target]);
      shortest_.push_back(best == kUnbounded ? best : best + 1);
    }
  }
  for (const std::uint32_t size : shortest_) {
    if (size != kUnbounded) longest_completion_ = std::max(longest_completion_, size);
  }
}

Lexeme::Cursor Lexeme::start() const {
  return {.phase = spelling_ == Spelling::quoted ? Phase::before_quote : Phase::between_characters};
}

bool Lexeme::accepts(const Cursor& cursor) const {
  if (spelling_ == Spelling::quoted) return cursor.phase == Phase::closed;
  return cursor.phase == Phase::between_characters && dfa()[cursor.state].accepts &&
         cursor.count >= length_.least;
}

Count Lexeme::length_ahead(const Cursor& cursor, std::uint32_t horizon) const {
  Count ahead = length_.after(cursor.count);
  if (ahead.most > horizon + longest_completion_) ahead.most = kUnbounded;
  return ahead;
}

bool Lexeme::leads_on(int state, std::uint32_t count) const {
  if (shortest_.empty()) return !dfa().empty();
  if (count > length_.most) return false;
  const Count ahead = length_.after(count);
  const std::uint32_t shortest = shortest_[std::size_t{ahead.least} * dfa().size() + state];
  return shortest != kUnbounded && shortest <= ahead.most;
}

bool Lexeme::allows_any(const Cursor& cursor, char32_t first, char32_t last) const {
  if (first > last) return false;
  for (const Edge& edge : dfa().edges_from(cursor.state, first)) {
    if (edge.first > last) break;
    if (leads_on(edge.target, cursor.count + 1)) return true;
  }
  return false;
}

bool Lexeme::read_character(Cursor& cursor, char32_t character) const {
  const int state = dfa().next(cursor.state, character);
  if (state == kNoState) return false;
  const bool counts = length_.most != kUnbounded || cursor.count < length_.least;
  cursor = {.state = state, .count = cursor.count + (counts ? 1 : 0)};
  return shortest_.empty() || leads_on(state, cursor.count);
}

bool Lexeme::read_byte(Cursor& cursor, std::uint8_t byte) const {
  switch (cursor.phase) {
    case Phase::between_characters:
      return read_first_byte(cursor, byte);
    case Phase::in_utf8:
      return (byte & 0xC0) == 0x80 && read_utf8_bits(cursor, cursor.pending << 6 | (byte & 0x3F));
    case Phase::before_quote:
      cursor.phase = Phase::between_characters;
      return byte == '"';
    case Phase::after_backslash:
      return read_escape(cursor, byte);
    case Phase::in_hex:
    case Phase::in_low_hex:
      return read_hex(cursor, byte);
    case Phase::before_low_backslash:
      cursor.phase = Phase::before_low_u;
      return byte == '\\';
    case Phase::before_low_u:
      cursor.phase = Phase::in_low_hex;
      cursor.left = 4;
      return byte == 'u';
    case Phase::closed:
      break;
  }
  return false;
}

bool Lexeme::read_first_byte(Cursor& cursor, std::uint8_t byte) const {
  if (byte >= 0x80) {
    const int size = std::countl_one(byte);
    if (size < 2 || size > 4) return false;
    cursor.phase = Phase::in_utf8;
    cursor.left = cursor.size = static_cast<std::uint8_t>(size);
    return read_utf8_bits(cursor, byte & (0x7FU >> size));
  }
  if (spelling_ != Spelling::quoted) return read_character(cursor, byte);
  if (byte == '"') {
    const bool whole = dfa()[cursor.state].accepts && cursor.count >= length_.least;
    cursor = {.phase = Phase::closed};
    return whole;
  }
  if (byte == '\\') {
    cursor.phase = Phase::after_backslash;
    return allows_any(cursor, 0, kLastCharacter);
  }
  return byte >= ' ' && read_character(cursor, byte);
}

// No edge reads a surrogate or goes past the last character, so only overlong forms need a check.
bool Lexeme::read_utf8_bits(Cursor& cursor, std::uint32_t bits) const {
  static constexpr std::array<char32_t, 5> kFirstOfSize = {0, 0, 0x80, 0x800, 0x10000};
  if (--cursor.left == 0) return read_character(cursor, bits);
  cursor.pending = bits;
  const int shift = 6 * cursor.left;
  return allows_any(cursor, std::max<char32_t>(bits << shift, kFirstOfSize[cursor.size]),
                    ((bits + 1) << shift) - 1);
}

bool Lexeme::read_escape(Cursor& cursor, std::uint8_t byte) const {
  if (byte == 'u') {
    cursor.phase = Phase::in_hex;
    cursor.left = 4;
    return true;
  }
  const std::size_t index = std::string_view("\"\\/bfnrt").find(static_cast<char>(byte));
  return index != std::string_view::npos && read_character(cursor, "\"\\/\b\f\n\r\t"[index]);
}

bool Lexeme::read_hex(Cursor& cursor, std::uint8_t byte) const {
  const auto text = static_cast<char>(byte);
  std::uint32_t digit = 0;
  if (std::from_chars(&text, &text + 1, digit, 16).ec != std::errc()) return false;
  cursor.pending = cursor.pending << 4 | digit;
  const int shift = 4 * --cursor.left;
  const char32_t first = cursor.pending << shift & 0xFFFF;
  const char32_t last = first + (1U << shift) - 1;

  if (cursor.phase == Phase::in_low_hex) {
    if (last < kFirstLow || first > kLastLow) return false;
    const char32_t high = cursor.pending << shift >> 16;
    if (cursor.left == 0) return read_character(cursor, from_surrogates(high, first));
    return allows_any(cursor, from_surrogates(high, std::max(first, kFirstLow)),
                      from_surrogates(high, std::min(last, kLastLow)));
  }
  const bool begins_pair =
      last >= kFirstHigh && first < kFirstLow &&
      allows_any(cursor, from_surrogates(std::max(first, kFirstHigh), kFirstLow),
                 from_surrogates(std::min<char32_t>(last, kFirstLow - 1), kLastLow));
  if (cursor.left > 0) return begins_pair || allows_any(cursor, first, last);
  if (!begins_pair) return read_character(cursor, first);
  cursor.phase = Phase::before_low_backslash;
  return true;
}

}  // namespace headrace::text::grammar
