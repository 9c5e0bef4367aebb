#include "text/grammar/token_groups.h"

#include <algorithm>
#include <string>
#include <unordered_set>
#include <utility>

#include "text/grammar/char_set.h"
#include "text/utf8.h"

namespace headrace::text::grammar {
namespace {

constexpr int kNotPlain = -2;
constexpr char32_t kAsciiSize = 0x80;
constexpr std::size_t kMaxEdgesCompared = 20'000;

bool is_plain_byte(std::uint8_t byte) {
  return byte >= ' ' && byte != '"' && byte != '\\' && byte != '<';
}

// No two printable characters that are not plain are neighbours.
bool reads_plain(const Edge& edge) {
  const char32_t first = std::max(edge.first, U' ');
  return first < edge.last || (first == edge.last && (first >= kAsciiSize || is_plain_byte(first)));
}

// Equal for states that divide the characters in the same way, as those of a counted repeat do.
void write_division(std::span<const Edge> edges, std::u32string& division) {
  division.clear();
  for (const Edge& edge : edges) {
    const auto same_target = std::ranges::find(edges, edge.target, &Edge::target) - edges.begin();
    division += {edge.first, edge.last, static_cast<char32_t>(same_target)};
  }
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
  const Dfa& dfa = lexeme.dfa();
  Alphabet alphabet;
  std::vector<bool> seen(dfa.size());
  std::vector<std::pair<int, std::uint32_t>> queue{{state, 1}};  // With the length read after it.
  std::unordered_set<std::u32string> divisions;
  std::u32string division;
  std::size_t compared = 0;
  for (std::size_t i = 0; i < queue.size(); ++i) {
    const auto [source, length] = queue[i];
    compared += dfa[source].edges.size();
    if (compared > kMaxEdgesCompared) return std::nullopt;
    write_division(dfa[source].edges, division);
    if (divisions.insert(division).second && !alphabet.refine(dfa, source)) return std::nullopt;
    for (const Edge& edge : dfa[source].edges) {
      if (seen[edge.target] || !reads_plain(edge)) continue;
      if (lexeme.spelling() == Lexeme::Spelling::bare && dfa[edge.target].accepts)
        return std::nullopt;
      seen[edge.target] = true;
      if (length < horizon) queue.emplace_back(edge.target, length + 1);
    }
  }
  return alphabet;
}

bool Alphabet::refine(const Dfa& dfa, int state) {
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
    : groups_{{TokenSet(vocabulary)}}, latest_(std::make_unique<Latest>(vocabulary)) {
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

void TokenGroups::mark(const Lexeme& lexeme, const Lexeme::Cursor& cursor, int group,
                       std::vector<char>& marks) const {
  for (const int longer : groups_[group].longer) {
    Lexeme::Cursor next = cursor;
    if (longer == 0 || !lexeme.read_character(next, groups_[longer].example)) continue;
    marks[longer] = 1;
    mark(lexeme, next, longer, marks);
  }
}

TokenSet TokenGroups::readable(const Lexeme& lexeme, const Lexeme::Cursor& cursor) const {
  std::vector<char> marks(groups_.size());
  mark(lexeme, cursor, 0, marks);
  const std::lock_guard lock(latest_->mutex);
  latest_->marks.resize(marks.size());
  for (std::size_t group = 0; group < marks.size(); ++group) {
    if (marks[group] != latest_->marks[group]) latest_->tokens.toggle(groups_[group].tokens);
  }
  latest_->marks = std::move(marks);
  return latest_->tokens;
}

std::size_t TokenGroups::bytes() const {
  std::size_t total = groups_.capacity() * sizeof(Group) + latest_->tokens.dense_bytes();
  for (const Group& group : groups_) total += group.tokens.bytes();
  return total;
}

}  // namespace headrace::text::grammar
