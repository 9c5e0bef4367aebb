#include "chat/steering_rules.h"

#include "base/error.h"

namespace headrace::chat {
namespace {

namespace grammar = text::grammar;

std::optional<grammar::Answer> wanted_answer(const AnswerFormat& format) {
  using Kind = grammar::Answer::Kind;
  switch (format.kind) {
    case AnswerFormat::Kind::json_object:
      return grammar::Answer{.kind = Kind::json_object};
    case AnswerFormat::Kind::json_schema:
      return grammar::Answer{.kind = Kind::json_schema, .schema = format.schema.get()};
    case AnswerFormat::Kind::regex:
      return grammar::Answer{.kind = Kind::regex, .regex = format.regex};
    case AnswerFormat::Kind::choice:
      return grammar::Answer{.kind = Kind::choice, .choices = format.choices};
    case AnswerFormat::Kind::text:
      break;
  }
  return std::nullopt;
}

grammar::Calls possible_calls(const Prompt& prompt) {
  const ToolChoice& choice = prompt.tool_choice;
  const bool named = choice.kind == ToolChoice::Kind::named;
  // A call that is demanded must be valid. One beside a format need be only if the tool says so.
  const bool demanded = choice.kind != ToolChoice::Kind::automatic;
  grammar::Calls calls{.tools = {},
                       .form = prompt.call_format == CallFormat::xml ? grammar::Calls::Form::xml
                                                                     : grammar::Calls::Form::json,
                       .several = choice.parallel && !named};
  for (const Tool& tool : prompt.tools) {
    if (named && tool.name != choice.name) continue;
    calls.tools.push_back({tool.name, tool.parameters.get(), demanded || tool.strict});
  }
  return calls;
}

std::shared_ptr<const grammar::Grammar> compile(const Prompt& prompt, const AnswerFormat& format,
                                                const grammar::Compiler& compiler) {
  const ToolChoice::Kind choice = prompt.tool_choice.kind;
  if (choice == ToolChoice::Kind::required || choice == ToolChoice::Kind::named) {
    return compiler.compile(possible_calls(prompt));
  }
  const std::optional<grammar::Answer> answer = wanted_answer(format);
  if (!answer) return nullptr;
  if (choice == ToolChoice::Kind::none || prompt.tools.empty()) return compiler.compile(*answer);
  return compiler.compile(possible_calls(prompt), *answer);
}

template <class T>
T settle(const std::optional<T>& request, const std::optional<T>& flag, const T& otherwise) {
  return request.value_or(flag.value_or(otherwise));
}

}  // namespace

SteeringRules steering_rules(const Prompt& prompt, const ReplyOptions& options,
                             const SteeringOptions& defaults, const grammar::Compiler& compiler) {
  const SteeringOptions& asked = options.steering;
  SteeringRules rules;
  rules.skip_special_tokens = options.skip_special_tokens;
  rules.answer_guard =
      prompt.awaits_answer && settle(asked.answer_guard, defaults.answer_guard, true);
  rules.loop_breaker = settle(asked.loop_breaker, defaults.loop_breaker, true);
  if (const int budget = settle(asked.thinking_budget, defaults.thinking_budget, -1); budget >= 0) {
    rules.thinking_budget = budget;
  }
  rules.budget_message = settle(asked.budget_message, defaults.budget_message, {});
  if (rules.budget_message.size() > kMaxBudgetMessageBytes) {
    fail("the thinking budget's message has {} bytes; the limit is {}", rules.budget_message.size(),
         kMaxBudgetMessageBytes);
  }
  rules.forbid_calls = prompt.tool_choice.kind == ToolChoice::Kind::none;

  rules.grammar = compile(prompt, options.format, compiler);
  if (rules.grammar && options.min_tokens > 0) {
    fail("min_tokens cannot be used with a format or a forced tool call, which may end sooner");
  }
  // A forced call follows whatever prose the prompt ends in.
  if (prompt.tool_choice.kind == ToolChoice::Kind::automatic || rules.forbid_calls) {
    rules.prefill = prompt.prefill;
  }
  rules.syntax = {.start = prompt.start,
                  .tools = rules.forbid_calls ? std::vector<Tool>() : prompt.tools,
                  .parallel_calls = prompt.tool_choice.parallel,
                  .constrained = rules.grammar != nullptr,
                  .thought_begun = prompt.thought_begun};
  return rules;
}

}  // namespace headrace::chat
