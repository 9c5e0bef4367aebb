#include "text/jinja/interpreter.h"

#include <algorithm>
#include <deque>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/lexer.h"
#include "text/jinja/printing.h"
#include "text/jinja/scopes.h"
#include "text/jinja/template.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

enum class Flow : std::uint8_t { onward, stop_loop, next_turn };

std::string_view name_of(const Expression& expression) {
  return expression.constant.expect_text().view();
}

class Interpreter {
 public:
  explicit Interpreter(std::vector<Value> globals) : scopes_(std::move(globals)) {}

  Text run(const Block& body) {
    Text out;
    try {
      execute(body, out);
    } catch (const Raised&) {
      throw;
    } catch (const Error& error) {
      fail_at(line_, error.what());
    }
    return out;
  }

 private:
  void step() const {
    spend(1);
    if (depth_ > kMaxEvaluationDepth) {
      fail("recursion goes more than {} levels deep", kMaxEvaluationDepth);
    }
  }

  Flow execute(const Block& block, Text& out) {
    const Descent descent(depth_);
    for (const Statement& statement : block) {
      line_ = statement.line;
      step();
      if (const Flow flow = execute(statement, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow execute(const Statement& statement, Text& out) {
    using enum Statement::Kind;
    switch (statement.kind) {
      case output:
      case assign:
        return execute_value(statement, out);
      case branch:
        return execute_branch(statement, out);
      case loop:
        return execute_loop(statement, out);
      case with:
        return execute_with(statement, out);
      case stop_loop:
        return Flow::stop_loop;
      case next_turn:
        return Flow::next_turn;
      case macro:
        bind(statement.targets.front(), Macro{&statement, scopes_.current()});
    }
    return Flow::onward;
  }

  Flow execute_scoped(const Block& block, Text& out) {
    const Scopes::Inner scope(scopes_, scopes_.current());
    return execute(block, out);
  }

  Flow execute_value(const Statement& statement, Text& out) {
    if (!statement.blocks.empty()) {
      Text text;
      const Flow flow = execute_scoped(statement.blocks.front(), text);
      if (flow != Flow::onward) return flow;
      captured_ = std::move(text);
    }
    const Value value = evaluate(statement.expressions.front());
    line_ = statement.line;
    if (statement.targets.empty()) {
      out.append(to_text(value));
    } else {
      bind(statement.targets.front(), value);
    }
    return Flow::onward;
  }

  Flow execute_branch(const Statement& statement, Text& out) {
    std::size_t taken = 0;
    while (taken < statement.expressions.size() &&
           !evaluate(statement.expressions[taken]).truthy()) {
      ++taken;
    }
    return taken < statement.blocks.size() ? execute(statement.blocks[taken], out) : Flow::onward;
  }

  // Each turn has a scope of its own, so a `set` does not outlive it.
  Flow execute_loop(const Statement& statement, Text& out) {
    const ScopeId outer = scopes_.current();
    const auto passes = [this, &statement, outer](const Value& item) {
      const Scopes::Inner scope(scopes_, outer);
      bind(statement.targets.front(), item);
      return evaluate(statement.expressions.back()).truthy();
    };
    const auto loop = std::make_shared<Loop>(
        Items(evaluate(statement.expressions.front())),
        statement.expressions.size() > 1 ? Loop::Condition(passes) : nullptr);
    spend_bytes(sizeof(Loop));
    bool finished_a_turn = false;
    for (; const Value* item = loop->at(loop->index()); loop->advance()) {
      const Scopes::Inner scope(scopes_, outer);
      line_ = statement.line;
      scopes_.set(Program::kLoopVariable, loop);
      bind(statement.targets.front(), *item);
      const Flow flow = execute(statement.blocks.front(), out);
      if (flow == Flow::stop_loop) break;
      finished_a_turn = finished_a_turn || flow == Flow::onward;
    }
    loop->finish();
    // Jinja runs `else` also when every turn ended in `break` or `continue`.
    if (finished_a_turn || statement.blocks.size() == 1) return Flow::onward;
    return execute_scoped(statement.blocks.back(), out);
  }

  Flow execute_with(const Statement& statement, Text& out) {
    const std::vector<Value> values = evaluate_all(statement.expressions);
    const Scopes::Inner scope(scopes_, scopes_.current());
    for (std::size_t i = 0; i < values.size(); ++i) bind(statement.targets[i], values[i]);
    return execute(statement.blocks.front(), out);
  }

  void bind(const Expression& target, const Value& value) {
    if (target.kind == Expression::Kind::variable) {
      scopes_.set(target.variable, value);
    } else if (target.kind == Expression::Kind::attribute) {
      const Value object = evaluate(target.operands.front());
      if (!object.is<Namespace>()) object.refuse("set an attribute of");
      object.as<Namespace>()->members->set(target.constant, value);
    } else {
      const Items items(value);
      if (items.size() != target.operands.size()) {
        fail("cannot unpack {} values into {}", items.size(), target.operands.size());
      }
      for (std::size_t i = 0; i < items.size(); ++i) bind(target.operands[i], items[i]);
    }
  }

  Value evaluate(const Expression& expression) {
    using enum Expression::Kind;
    const Descent descent(depth_);
    line_ = expression.line;
    step();
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case constant:
        return expression.constant;
      case variable:
        return evaluate_variable(expression);
      case captured:
        return captured_;
      case call:
      case filter:
      case test:
        return evaluate_call(expression);
      case negation:
        return !evaluate(operands[0]).truthy();
      case all:
      case any:
        return evaluate_logic(expression);
      case arithmetic:
      case comparison:
        return evaluate_chain(expression);
      case conditional:
        return evaluate(operands[evaluate(operands[0]).truthy() ? 1 : 2]);
      case attribute:
        return get_attribute(evaluate(operands[0]), expression.constant);
      default:
        return combine(expression, evaluate_all(operands));
    }
  }

  std::vector<Value> evaluate_all(std::span<const Expression> expressions) {
    std::vector<Value> values;
    values.reserve(expressions.size());
    spend_bytes(expressions.size() * sizeof(Value));
    for (const Expression& expression : expressions) values.push_back(evaluate(expression));
    return values;
  }

  static Value combine(const Expression& expression, std::vector<Value> values) {
    using enum Expression::Kind;
    switch (expression.kind) {
      case list:
        return make_list(std::move(values));
      case tuple:
        return make_list(std::move(values), List::Kind::tuple);
      case item:
        return get_item(values[0], values[1]);
      case slice:
        return get_slice(values[0], values[1], values[2], values[3]);
      case sign:
        values[0].expect_number();
        return apply(Operator::multiply, values[0], expression.constant);
      default:
        break;
    }
    Dict entries;
    for (std::size_t i = 0; i < values.size(); i += 2) entries.set(values[i], values[i + 1]);
    return make_dict(std::move(entries));
  }

  Value evaluate_variable(const Expression& expression) const {
    const Value& value = scopes_.get(expression.variable);
    if (!value.is<Omitted>()) return value;
    if (const Builtin* function = find_function(name_of(expression))) return Function{function, {}};
    return Undefined{expression.constant.expect_text()};
  }

  Value evaluate_logic(const Expression& expression) {
    Value value;
    for (const Expression& operand : expression.operands) {
      value = evaluate(operand);
      if (value.truthy() == (expression.kind == Expression::Kind::any)) break;
    }
    return value;
  }

  Value evaluate_chain(const Expression& expression) {
    const bool compares = expression.kind == Expression::Kind::comparison;
    Value left = evaluate(expression.operands.front());
    for (std::size_t i = 0; i < expression.operators.size(); ++i) {
      Value right = evaluate(expression.operands[i + 1]);
      left = apply(expression.operators[i], left, right);
      if (!compares || i + 1 == expression.operators.size()) continue;
      if (!left.truthy()) break;
      left = std::move(right);
    }
    return left;
  }

  Value evaluate_call(const Expression& expression) {
    const Value first = evaluate(expression.operands.front());
    const std::span given = std::span(expression.operands).subspan(1);
    Arguments arguments;
    arguments.positional = evaluate_all(given.first(given.size() - expression.keywords.size()));
    for (std::size_t i = arguments.positional.size(); const Text& keyword : expression.keywords) {
      arguments.named.push_back({.name = keyword, .value = evaluate(given[i++])});
    }
    line_ = expression.line;
    if (expression.kind == Expression::Kind::call) return call(first, std::move(arguments));
    const auto look_up = expression.kind == Expression::Kind::test ? expect_test : expect_filter;
    const Builtin& builtin =
        expression.builtin != nullptr ? *expression.builtin : look_up(name_of(expression));
    return builtin(first, std::move(arguments));
  }

  Value call(const Value& callee, Arguments arguments) {
    if (const auto* macro = callee.as<Macro>()) return call_macro(*macro, std::move(arguments));
    const auto* function = callee.as<Function>();
    if (function == nullptr) callee.refuse("call");
    Value result =
        (*function->builtin)(function->self ? *function->self : callee, std::move(arguments));
    if (function->builtin->name != "namespace") return result;
    return Namespace{&namespaces_.emplace_back(*result.dict())};
  }

  Text call_macro(const Macro& macro, Arguments arguments) {
    const Statement& definition = *macro.definition;
    const std::span parameters = std::span(definition.targets).subspan(1);
    std::vector<std::string_view> names(parameters.size());
    std::ranges::transform(parameters, names.begin(), name_of);
    std::vector<Value> values(parameters.size());
    spend_bytes(values.size() * sizeof(Value));
    arguments.callee = name_of(definition.targets.front());
    arguments.bind_into(names, values);

    const int caller = line_;
    const Scopes::Inner scope(scopes_, macro.scope);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (values[i].is<Omitted>()) values[i] = evaluate(definition.expressions[i]);
      bind(parameters[i], values[i]);
    }
    Text out;
    execute(definition.blocks.front(), out);
    line_ = caller;
    return out;
  }

  Scopes scopes_;
  std::deque<Dict> namespaces_;
  Text captured_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Text interpret(const Program& program, std::vector<Value> globals) {
  return Interpreter(std::move(globals)).run(program.body);
}

}  // namespace headrace::text::jinja
