#include "chat/steering.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/trim.h"
#include "engine/options.h"
#include "text/utf8.h"

namespace headrace::chat {
namespace {

using Part = ReplyScanner::Part;

// A model that keeps ending inside a call is let go.
constexpr int kMaxVetoes = 4;
// A model that was denied its end and writes only space is then denied that too.
constexpr int kMaxSilentTokens = 4;

bool is_allowed(std::span<const std::uint32_t> allowed, Token token) {
  return token / 32 < std::ssize(allowed) && (allowed[token / 32] >> token % 32 & 1) != 0;
}

void forbid(std::span<std::uint32_t> allowed, std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (is_allowed(allowed, token)) allowed[token / 32] &= ~(1U << token % 32);
  }
}

bool stops_inside_character(std::string_view text) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(3, text.size()); ++size) {
    const auto status = text::first_utf8_sequence(text.substr(text.size() - size)).status;
    if (status == text::Utf8Sequence::Status::cut_off) return true;
  }
  return false;
}

std::vector<Token> encode_as_text(const text::Tokenizer& tokenizer, std::string_view text) {
  const text::ProtectedRange all{0, text.size()};
  return tokenizer.encode(text, {.protected_ranges = {&all, 1}});
}

}  // namespace

std::string_view shown_bytes(const text::Tokenizer& tokenizer, Token token, bool skip_special) {
  const std::string_view bytes = tokenizer.bytes(token);
  if (!skip_special || !tokenizer.is_special(token)) return bytes;
  const bool tag =
      bytes == kThinkOpen || bytes == kThinkClose || bytes == kCallOpen || bytes == kCallClose;
  return tag ? bytes : "";
}

SteeringTokens::SteeringTokens(const text::Tokenizer& vocabulary, int token_count)
    : tokenizer(vocabulary),
      line_end(vocabulary.encode("\n")),
      gap(vocabulary.encode(kAfterThought)),
      closing(vocabulary.encode(fmt::format("\n{}{}", kThinkClose, kAfterThought))) {
  for (Token token = 0; token < token_count; ++token) {
    const std::string_view bytes = shown_bytes(tokenizer, token, true);
    if (bytes == kThinkOpen) think_open = token;
    if (bytes == kCallOpen) call_open = token;
    if (bytes.empty() || bytes == kThinkOpen || bytes == kThinkClose) {
      silent.push_back(token);
    } else if (trim(bytes).empty()) {
      blank.push_back(token);
    }
  }
}

Steering::Steering(const SteeringTokens& tokens, SteeringRules rules)
    : tokens_(tokens), rules_(std::move(rules)), barred_(tokens.silent) {
  barred_.insert(barred_.end(), rules_.end_tokens.begin(), rules_.end_tokens.end());
  const std::string_view message = rules_.budget_message;
  if (const std::string_view words = trim(message.substr(0, message.find(kThinkClose)));
      !words.empty()) {
    budget_closing_ = encode_as_text(tokens.tokenizer, fmt::format("\n{}", words));
  }
  budget_closing_.insert(budget_closing_.end(), tokens.closing.begin(), tokens.closing.end());

  if (rules_.grammar) {
    matcher_.emplace(rules_.grammar);
    for (const Token token : encode_as_text(tokens.tokenizer, rules_.prefill)) {
      if (!matcher_->allows(token)) {
        fail("the message to continue does not start as the format or the tool choice requires");
      }
      matcher_->advance(token);
    }
  }
  plan(states_.emplace_back(State{ReplyScanner(rules_.syntax)}));
}

bool Steering::under_grammar() const {
  return matcher_ && now().script.empty() && now().scanner.part() != Part::thought;
}

bool Steering::may_open_thought() const {
  return now().scanner.part() == Part::undecided && text_.empty();
}

// Once the model has been denied its end, it must say something.
bool Steering::insists() const {
  const ReplyScanner& scanner = now().scanner;
  return now().vetoes > 0 && !scanner.answered() && scanner.calls() == 0 &&
         !scanner.has_drafted_call() && !scanner.in_markup(text_);
}

bool Steering::would_end_badly() const {
  ReplyScanner ended = now().scanner;
  if (!ended.answered() && ended.calls() == 0 && ended.opening_call(text_)) return true;
  ScanListener nobody;
  ended.finish({text_, true}, nobody);
  return ended.has_unfinished_call() || (!ended.answered() && ended.calls() == 0);
}

std::optional<Token> Steering::forced() const {
  return now().script.empty() ? std::nullopt : std::optional(now().script.front());
}

void Steering::mask(std::span<std::uint32_t> allowed) const {
  if (under_grammar()) {
    const Token think = tokens_.think_open.value_or(0);
    const bool may_think = tokens_.think_open && may_open_thought() && is_allowed(allowed, think);
    matcher_->mask(allowed);
    if (may_think) allowed[think / 32] |= 1U << think % 32;
    return;
  }
  if (rules_.forbid_calls && tokens_.call_open) forbid(allowed, {&*tokens_.call_open, 1});
  if (!insists()) return;
  forbid(allowed, barred_);
  if (now().silent_tokens >= kMaxSilentTokens) forbid(allowed, tokens_.blank);
}

backend::Veto Steering::veto() const {
  const bool in_thought = now().scanner.part() == Part::thought;
  const bool needed =
      matcher_ ? in_thought : rules_.answer_guard && now().vetoes < kMaxVetoes && would_end_badly();
  if (!needed) return {};
  if (in_thought) return {.tokens = rules_.end_tokens, .replacement = tokens_.closing.front()};
  return {.tokens = rules_.end_tokens, .barred = barred_};
}

void Steering::note_veto() {
  State& state = states_.back();
  ++state.vetoes;
  state.rescues |= guard;
  if (state.scanner.part() == Part::thought) state.script = tokens_.closing;
}

void Steering::advance(Token token) {
  State next = now();
  const bool ends = std::ranges::count(rules_.end_tokens, token) > 0;
  const std::string_view bytes =
      ends ? "" : shown_bytes(tokens_.tokenizer, token, rules_.skip_special_tokens);

  next.matched = under_grammar() && !(may_open_thought() && token == tokens_.think_open);
  if (next.matched && matcher_) matcher_->advance(token);
  const bool thinks = next.scanner.part() == Part::thought;
  next.watched = thinks && rules_.loop_breaker;
  if (next.watched) loops_.push(token, bytes);
  if (thinks) ++next.thought_tokens;
  if (next.script.empty()) {
    if (next.vetoes > 0) ++next.silent_tokens;
  } else {
    next.script = next.script.subspan(1);
    next.rescues |= std::exchange(next.script_reason, none);
  }

  text_ += bytes;
  next.text_size = text_.size();
  ScanListener nobody;
  next.scanner.scan(text_, nobody);
  if (next.script.empty()) plan(next);
  states_.push_back(next);
  if (states_.size() > engine::kMaxDrafts + 1) states_.pop_front();
}

void Steering::plan(State& state) const {
  const ReplyScanner& scanner = state.scanner;
  if (scanner.part() == Part::thought) {
    plan_thought(state);
  } else if (matcher_) {
    if (scanner.part() != Part::gap) return;
    state.script = text_.ends_with('\n') ? tokens_.line_end : tokens_.gap;
  } else if (!rules_.syntax.parallel_calls && scanner.calls() > 0 && !rules_.end_tokens.empty() &&
             (!scanner.in_markup(text_) || scanner.calls() > 1)) {
    state.script = std::span(rules_.end_tokens).first(1);
  }
}

void Steering::plan_thought(State& state) const {
  if (stops_inside_character(text_)) return;
  const bool spent = rules_.thinking_budget && state.thought_tokens >= *rules_.thinking_budget;
  // A call may be the turn's last word, which an answer after it would turn into a mere draft.
  if (spent && !state.scanner.in_markup(text_) && !state.scanner.has_drafted_call()) {
    state.script = budget_closing_;
    state.script_reason = budget;
  } else if (loops_.looping()) {
    state.script = tokens_.closing;
    state.script_reason = loop;
  }
}

void Steering::roll_back(int count) {
  int matched = 0;
  for (; count > 0; --count) {
    if (now().matched) ++matched;
    if (now().watched) loops_.pop();
    states_.pop_back();
  }
  if (matcher_ && matched > 0) matcher_->roll_back(matched);
  text_.resize(now().text_size);
}

std::vector<Notice> Steering::notices() const {
  std::vector<Notice> notices;
  if ((now().rescues & budget) != 0) {
    notices.push_back(
        {"thinking_budget", fmt::format("The thought was closed at its budget of {} tokens.",
                                        rules_.thinking_budget.value_or(0))});
  }
  if ((now().rescues & loop) != 0) {
    notices.push_back({"thinking_loop", "The thought was closed because it kept repeating."});
  }
  if ((now().rescues & guard) != 0) {
    notices.push_back({"answer_guard",
                       "The model would have ended its turn with no answer or whole "
                       "call, and was made to go on."});
  }
  return notices;
}

}  // namespace headrace::chat
