#include "text/grammar/parser.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace headrace::text::grammar {

using Kind = Rule::Kind;

struct Call {
  std::vector<Parser::Frame> waiting;  // Empty for the whole reply.
  std::uint64_t left_at_step = 0;

  // By a loop, as a reply can nest more deeply than the thread's stack could unwind.
  ~Call() {
    while (!waiting.empty()) {
      const std::shared_ptr<Call> caller = std::move(waiting.back().call);
      waiting.pop_back();
      if (caller.use_count() > 1) continue;
      std::ranges::move(caller->waiting, std::back_inserter(waiting));
      caller->waiting.clear();
    }
  }
};

Parser::Parser(const Grammar& grammar) : grammar_(grammar), entered_(grammar.rules.size()) {}

const Lexeme* Parser::lexeme(const Reading& reading) const {
  const Rule& rule = grammar_.rules[reading.rule];
  return rule.kind == Kind::lexeme ? &grammar_.lexemes[rule.lexeme] : nullptr;
}

ParseState Parser::start() {
  pending_.push_back({grammar_.root, 0, std::make_shared<Call>()});
  return finish_step();
}

bool Parser::reads(const ParseState& state, std::uint8_t byte) const {
  return std::ranges::any_of(state.readings, [&](const Reading& reading) {
    Lexeme::Cursor cursor = reading.cursor;
    const Lexeme* read = lexeme(reading);
    return read != nullptr && read->read_byte(cursor, byte);
  });
}

ParseState Parser::after_byte(const ParseState& state, std::uint8_t byte) {
  for (const Reading& reading : state.readings) {
    Lexeme::Cursor cursor = reading.cursor;
    const Lexeme* read = lexeme(reading);
    if (read != nullptr && read->read_byte(cursor, byte))
      add_reading({reading.rule, cursor, reading.call});
  }
  return finish_step();
}

ParseState Parser::after_added_token(const ParseState& state, Token token) {
  for (const Reading& reading : state.readings) {
    const Rule& rule = grammar_.rules[reading.rule];
    if (rule.kind == Kind::token && rule.token == token) leave(*reading.call);
  }
  return finish_step();
}

ParseState Parser::after_end_of(const Reading& reading) {
  leave(*reading.call);
  return finish_step();
}

void Parser::add_reading(Reading reading) {
  const Lexeme& read = *lexeme(reading);
  if (read.accepts(reading.cursor)) {
    leave(*reading.call);
    if (!read.can_go_on(reading.cursor)) return;
  }
  next_.readings.push_back(std::move(reading));
}

void Parser::enter(RuleId rule, Frame then) {
  if (!grammar_.rules[rule].possible) return;
  Entered& entered = entered_[rule];
  if (entered.step != step_) {
    entered = {step_, calls_.size()};
    pending_.push_back({rule, 0, calls_.emplace_back(std::make_shared<Call>())});
  }
  Call& call = *calls_[entered.index];
  if (call.left_at_step == step_) pending_.push_back(then);  // It has matched nothing already.
  call.waiting.push_back(std::move(then));
}

void Parser::leave(Call& call) {
  if (std::exchange(call.left_at_step, step_) == step_) return;
  if (call.waiting.empty()) next_.complete = true;
  pending_.insert(pending_.end(), call.waiting.begin(), call.waiting.end());
}

void Parser::resume(const Frame& frame) {
  const Rule& rule = grammar_.rules[frame.rule];
  const std::uint64_t position = frame.position;
  const auto enter_part = [&](std::size_t part, std::uint64_t next_position) {
    enter(rule.parts[part], {frame.rule, next_position, frame.call});
  };
  bool done = false;
  switch (rule.kind) {
    case Kind::lexeme:
      add_reading({frame.rule, grammar_.lexemes[rule.lexeme].start(), frame.call});
      break;
    case Kind::token:
      next_.readings.push_back({frame.rule, {}, frame.call});
      break;
    case Kind::sequence:
      done = position == rule.parts.size();
      if (!done) enter_part(position, position + 1);
      break;
    case Kind::choice:
      done = position == 1;
      for (std::size_t i = rule.parts.size(); !done && i-- > 0;) enter_part(i, 1);
      break;
    case Kind::repeat:
      done = position >= rule.count.least;
      if (position < rule.count.most) enter_part(0, position + 1);
      break;
    case Kind::any_order:
      done = (position & rule.required) == rule.required;
      for (std::size_t i = 0; i < rule.parts.size(); ++i) {
        if ((position >> i & 1) == 0) enter_part(i, position | std::uint64_t{1} << i);
      }
      break;
  }
  if (done) leave(*frame.call);
}

ParseState Parser::finish_step() {
  while (!pending_.empty()) {
    const Frame frame = std::move(pending_.back());
    pending_.pop_back();
    resume(frame);
  }
  calls_.clear();
  ++step_;
  return std::exchange(next_, {});
}

}  // namespace headrace::text::grammar
