// All that limits a reply's tokens: the answer guard, the thinking budget, the loop breaker, the
// choice of tools and the grammar.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/loop_watch.h"
#include "chat/prompt.h"
#include "chat/reply_scanner.h"
#include "engine/constraint.h"
#include "text/grammar/matcher.h"
#include "text/tokenizer.h"

namespace headrace::chat {

// What a token adds to a reply's text. Tags are kept even where a tokenizer calls them special.
std::string_view shown_bytes(const text::Tokenizer& tokenizer, Token token, bool skip_special);

// What the steering needs to know of a vocabulary. One for each model.
struct SteeringTokens {
  // Only the first `token_count` tokens can be chosen.
  SteeringTokens(const text::Tokenizer& vocabulary, int token_count);

  const text::Tokenizer& tokenizer;
  std::optional<Token> think_open;
  std::optional<Token> call_open;
  std::vector<Token> silent;  // These cannot start an answer: special tokens and a thought's tags.
  std::vector<Token> blank;   // These are only space.
  std::vector<Token> line_end;
  std::vector<Token> gap;           // From </think> to the answer.
  std::vector<Token> closing;       // From the last word of a thought to the answer.
  std::vector<Token> breaking_off;  // Likewise, from inside a call.
  std::vector<Token> quote;
  std::vector<Token> parameter_closer;
};

struct SteeringRules {
  ReplySyntax syntax;
  std::vector<Token> end_tokens = {};  // With which the model ends its turn. The first is forced.
  bool skip_special_tokens = true;
  bool answer_guard = false;
  bool loop_breaker = false;
  std::optional<int> thinking_budget = {};
  std::string budget_message = {};
  bool forbid_calls = false;
  std::shared_ptr<const text::grammar::Grammar> grammar = {};
  std::string prefill = {};  // The start of the answer, which is in the prompt.
};

class Steering final : public engine::Constraint {
 public:
  // `tokens` must outlive this. Throws an Error if the grammar does not allow the prefill.
  Steering(const SteeringTokens& tokens, SteeringRules rules);
  Steering(const Steering&) = delete;
  Steering& operator=(const Steering&) = delete;

  std::optional<Token> forced() const override;
  void mask(std::span<std::uint32_t> allowed) const override;
  backend::Veto veto() const override;
  void note_veto() override;
  void advance(Token token) override;
  void roll_back(int count) override;

  // One for each kind of rescue so far.
  std::vector<Notice> notices() const;

 private:
  enum Rescue : std::uint8_t { none = 0, guard = 1, budget = 2, loop = 4 };

  // Everything that a token changes, so that a draft is undone by dropping its state.
  struct State {
    ReplyScanner scanner;
    std::size_t text_size = 0;
    std::span<const Token> script = {};  // The tokens that must come next.
    Rescue script_reason = none;
    unsigned rescues = none;
    int thought_tokens = 0;
    int waits = 0;  // For the end of a character, before the thought is closed.
    int vetoes = 0;
    int silent_tokens = 0;  // Since the first veto.
    bool matched = false;   // The matcher took this token.
    bool watched = false;   // The loop watch did.
  };

  const State& now() const { return states_.back(); }
  bool under_grammar() const;
  bool may_open_thought() const;
  bool insists() const;
  std::span<const Token> instead_of_end() const;
  void plan(State& state) const;
  void plan_thought(State& state) const;

  const SteeringTokens& tokens_;
  SteeringRules rules_;
  std::vector<Token> budget_closing_;
  std::vector<Token> barred_;  // After a veto.
  std::optional<text::grammar::Matcher> matcher_;
  LoopWatch loops_;
  std::string text_;
  std::deque<State> states_;  // As far back as drafts can be undone.
};

}  // namespace headrace::chat
