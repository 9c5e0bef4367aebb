#include "text/grammar/matcher.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <deque>
#include <utility>
#include <vector>

#include "base/trim.h"
#include "text/grammar/parser.h"

namespace headrace::text::grammar {
namespace {

// Tries the rests of the tokens that run past the end of a lexeme. Thousands of them begin with
// the same few bytes, so each step of the parser is taken once and then looked up.
class ExitWalk {
 public:
  ExitWalk(Parser& parser, const TokenTrie& trie, ParseState start, TokenSet& allowed)
      : parser_(parser), trie_(trie), allowed_(allowed) {
    places_.push_back({std::move(start)});
  }

  void walk(std::span<const TokenTrie::Node> nodes) { walk(nodes, places_.front()); }

 private:
  enum class Reads : std::uint8_t { unknown, no, yes };

  struct Place {
    ParseState state;
    std::array<Reads, 256> reads = {};
    std::vector<std::pair<std::uint8_t, Place*>> next = {};
  };

  void walk(std::span<const TokenTrie::Node> nodes, Place& place) {
    for (const TokenTrie::Node& node : nodes) {
      Reads& reads = place.reads[node.byte];
      if (reads == Reads::unknown)
        reads = parser_.reads(place.state, node.byte) ? Reads::yes : Reads::no;
      if (reads == Reads::no) continue;
      if (node.token != kNoToken) allowed_.add(node.token);
      if (node.child_count > 0) walk(trie_.children(node), after(place, node.byte));
    }
  }

  Place& after(Place& place, std::uint8_t byte) {
    for (const auto& [known, next] : place.next) {
      if (known == byte) return *next;
    }
    ParseState state = parser_.after_byte(place.state, byte);
    Place& next = state == place.state ? place : places_.emplace_back(Place{std::move(state)});
    place.next.emplace_back(byte, &next);
    return next;
  }

  Parser& parser_;
  const TokenTrie& trie_;
  TokenSet& allowed_;
  std::deque<Place> places_;
};

}  // namespace

struct Matcher::Parts {
  explicit Parts(std::shared_ptr<const Grammar> compiled)
      : grammar(std::move(compiled)), tokens(*grammar->tokens), parser(*grammar) {
    push(parser.start(), 0);
  }

  const ParseState& now() const { return history.back().state; }

  // All but the end tokens.
  TokenSet continuations() {
    TokenSet allowed(tokens.size());
    for (const Reading& reading : now().readings) {
      const Lexeme* lexeme = parser.lexeme(reading);
      if (lexeme == nullptr) {
        allowed.add(grammar->rules[reading.rule].token);
        continue;
      }
      const std::shared_ptr<const Reach> reach = tokens.reach(*lexeme, reading.cursor);
      allowed.add(reach->inside);
      if (reach->exits.empty()) continue;
      ExitWalk exits(parser, *reach->trie, parser.after_end_of(reading), allowed);
      for (const auto& nodes : reach->exits) exits.walk(nodes);
    }
    return allowed;
  }

  ParseState after(Token token) {
    const std::string_view text = tokens.text(token);
    if (text.empty()) return parser.after_added_token(now(), token);
    ParseState state = parser.after_byte(now(), text[0]);
    for (const char byte : text.substr(1)) state = parser.after_byte(state, byte);
    return state;
  }

  // Each reading can be completed by itself, so dropping some keeps the reply valid, and bounds
  // what a mask can cost.
  void push(ParseState state, int blank_tokens) {
    std::size_t costly = 0;
    std::erase_if(state.readings, [&](const Reading& reading) {
      const Rule& rule = grammar->rules[reading.rule];
      if (rule.is_gap) return blank_tokens >= kMaxBlankTokens;
      return rule.is_costly && reading.cursor.phase != Lexeme::Phase::before_quote &&
             ++costly > kMaxCostlyReadings;
    });
    if (state.readings.size() > kMaxReadings) state.readings.resize(kMaxReadings);
    if (history.size() > kMaxRollBack) history.pop_front();
    history.push_back({std::move(state), blank_tokens});
  }

  struct Step {
    ParseState state;
    int blank_tokens;  // In a row, up to here.
  };

  std::shared_ptr<const Grammar> grammar;
  const TokenIndex& tokens;
  Parser parser;
  std::deque<Step> history;
};

Matcher::Matcher(std::shared_ptr<const Grammar> grammar)
    : parts_(std::make_unique<Parts>(std::move(grammar))) {}
Matcher::Matcher(Matcher&&) noexcept = default;
Matcher& Matcher::operator=(Matcher&&) noexcept = default;
Matcher::~Matcher() = default;

void Matcher::mask(std::span<std::uint32_t> allowed) const {
  TokenSet tokens = parts_->continuations();
  // Nothing can follow only if the vocabulary lacks a byte that the grammar demands.
  if (complete() || tokens.empty()) {
    for (const Token token : parts_->tokens.end_tokens()) tokens.add(token);
  }
  tokens.mask(allowed);
}

bool Matcher::allows(Token token) const {
  if (parts_->tokens.is_end(token)) return complete() || parts_->continuations().empty();
  return parts_->after(token).alive();
}

bool Matcher::complete() const { return parts_->now().complete; }

std::string_view Matcher::string_closer() const {
  for (const Reading& reading : parts_->now().readings) {
    const Lexeme* lexeme = parts_->parser.lexeme(reading);
    if (lexeme == nullptr || lexeme->spelling() == Lexeme::Spelling::whole_reply) continue;
    const std::string_view closer =
        lexeme->spelling() == Lexeme::Spelling::quoted ? kQuote : kParameterCloser;
    Lexeme::Cursor cursor = reading.cursor;
    const auto read = [&](char byte) { return lexeme->read_byte(cursor, byte); };
    if (std::ranges::all_of(closer, read) && lexeme->accepts(cursor)) return closer;
  }
  return {};
}

void Matcher::advance(Token token) {
  if (parts_->tokens.is_end(token)) return parts_->push({.readings = {}, .complete = true}, 0);
  const std::string_view text = parts_->tokens.text(token);
  const bool blank = !text.empty() && trim(text).empty();
  parts_->push(parts_->after(token), blank ? parts_->history.back().blank_tokens + 1 : 0);
  assert(parts_->now().alive());
}

void Matcher::roll_back(int count) {
  assert(count >= 0 && count < std::ssize(parts_->history));
  parts_->history.resize(parts_->history.size() - count);
}

}  // namespace headrace::text::grammar
