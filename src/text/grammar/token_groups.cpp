#include "text/grammar/token_groups.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "text/grammar/char_set.h"
#include "text/utf8.h"

namespace headrace::text::grammar {
namespace {

constexpr int kNotPlain = -2;
constexpr char32_t kAsciiSize = 0x80;
constexpr std::size_t kMaxRunsCompared = 20'000;

bool is_plain_byte(std::uint8_t byte) {
  return byte >= ' ' && byte != '"' && byte != '\\' && byte != '<';
}

}  // namespace

bool is_plain(std::string_view bytes) {
  return std::ranges::all_of(bytes, is_plain_byte) && is_valid_utf8(bytes);
}

Alphabet::Alphabet() {
  for (char32_t character = 0; character < kAsciiSize; ++character) {
    const int character_class = is_plain_byte(character) ? kUnused : kNotPlain;
    if (runs_.empty() || runs_.back().character_class != character_class)
      runs_.push_back({character, character_class});
  }
}

std::optional<Alphabet> Alphabet::of(const Lexeme& lexeme, int state, std::uint32_t horizon) {
  Alphabet alphabet;
  std::unordered_set<int> seen{state};
  std::vector<int> level{state};
  std::size_t compared = 0;
  for (std::uint32_t depth = 0; depth < horizon && !level.empty(); ++depth) {
    std::vector<int> targets;
    for (const int source : level) {
      compared += alphabet.runs_.size();
      if (compared > kMaxRunsCompared || !alphabet.refine(lexeme.dfa(), source, targets))
        return std::nullopt;
    }
    level.clear();
    for (const int target : targets) {
      if (lexeme.spelling() == Lexeme::Spelling::bare && lexeme.dfa()[target].accepts)
        return std::nullopt;
      if (seen.insert(target).second) level.push_back(target);
    }
  }
  return alphabet;
}

bool Alphabet::refine(const Dfa& dfa, int state, std::vector<int>& targets) {
  std::vector<std::pair<int, int>> classes;  // Each is an old class and a target.
  std::vector<Run> refined;
  refined.reserve(runs_.size());
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    const int old_class = runs_[i].character_class;
    const char32_t end = i + 1 < runs_.size() ? runs_[i + 1].first : kLastCharacter + 1;
    for (char32_t first = runs_[i].first; first < end;) {
      const Edge run = dfa.run_at(state, first);
      int new_class = old_class;
      if (old_class != kNotPlain && (old_class != kUnused || run.target != kNoState)) {
        const std::pair key{old_class, run.target};
        new_class = static_cast<int>(std::ranges::find(classes, key) - classes.begin());
        if (new_class == kMaxClasses) return false;
        if (new_class == std::ssize(classes)) classes.push_back(key);
      }
      if (refined.empty() || refined.back().character_class != new_class)
        refined.push_back({first, new_class});
      first = run.last + 1;
    }
  }
  for (const auto& [old_class, target] : classes) {
    if (target != kNoState) targets.push_back(target);
  }
  runs_ = std::move(refined);
  return true;
}

int Alphabet::class_of(char32_t character) const {
  return std::prev(std::ranges::upper_bound(runs_, character, {}, &Run::first))->character_class;
}

char32_t Alphabet::example(int character_class) const {
  return std::ranges::find(runs_, character_class, &Run::character_class)->first;
}

std::string_view Alphabet::key() const {
  return {reinterpret_cast<const char*>(runs_.data()), runs_.size() * sizeof(Run)};
}

TokenGroups::TokenGroups(const Alphabet& alphabet, std::span<const Spelled> plain,
                         std::size_t vocabulary)
    : groups_{{TokenSet(vocabulary)}} {
  std::array<int, kAsciiSize> ascii{};
  for (char32_t character = 0; character < kAsciiSize; ++character)
    ascii[character] = alphabet.class_of(character);

  for (auto [bytes, token] : plain) {
    int group = 0;
    while (!bytes.empty()) {
      const auto byte = static_cast<std::uint8_t>(bytes[0]);
      const Utf8Sequence sequence =
          byte < kAsciiSize ? Utf8Sequence{byte, 1, {}} : first_utf8_sequence(bytes);
      const int next = byte < kAsciiSize ? ascii[byte] : alphabet.class_of(sequence.code_point);
      if (next == Alphabet::kUnused) break;
      if (groups_[group].longer[next] == 0) {
        groups_[group].longer[next] = static_cast<int>(groups_.size());
        groups_.push_back({TokenSet(vocabulary), alphabet.example(next)});
      }
      group = groups_[group].longer[next];
      bytes.remove_prefix(sequence.size);
    }
    if (bytes.empty()) groups_[group].tokens.add(token);
  }
}

void TokenGroups::collect(const Lexeme& lexeme, const Lexeme::Cursor& cursor, TokenSet& tokens,
                          int group) const {
  for (const int longer : groups_[group].longer) {
    Lexeme::Cursor next = cursor;
    if (longer == 0 || !lexeme.read_character(next, groups_[longer].example)) continue;
    tokens.add(groups_[longer].tokens);
    collect(lexeme, next, tokens, longer);
  }
}

std::size_t TokenGroups::bytes() const {
  std::size_t total = groups_.capacity() * sizeof(Group);
  for (const Group& group : groups_) total += group.tokens.bytes();
  return total;
}

}  // namespace headrace::text::grammar
