// A parsed template.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

namespace headrace::text::jinja {

struct Expression {
  // With the operands of each. A chain of operators is one flat node, however long it is.
  enum class Kind : std::uint8_t {
    constant,     // None.
    variable,     // None.
    captured,     // None: the text that the statement's block rendered.
    list,         // The items.
    tuple,        // The items.
    dict,         // Key, value, key, value...
    attribute,    // The object.
    item,         // The object and the key.
    slice,        // The object, start, stop and step.
    call,         // The callee and the arguments.
    filter,       // The subject and the arguments.
    test,         // The subject and the arguments.
    sign,         // The number; `constant` is 1 or -1.
    negation,     // The condition.
    all,          // The terms of `a and b and c`.
    any,          // The terms of `a or b or c`.
    arithmetic,   // The terms of `a + b - c`.
    comparison,   // The terms of `a < b <= c`.
    conditional,  // The condition and the two outcomes.
  };

  Kind kind = Kind::constant;
  int line = 0;
  int height = 1;
  Value constant;  // Or the name of a variable, an attribute, a filter or a test.
  std::size_t variable = 0;
  const Builtin* builtin = nullptr;  // Null for a filter or test that is not supported.
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  std::vector<Text> keywords;  // Of the last arguments.
};

using Block = std::vector<Statement>;

struct Statement {
  enum class Kind : std::uint8_t {
    output,     // An expression, and a block if it captures one.
    assign,     // The same, with a target.
    branch,     // A block for each condition, and perhaps one more for `else`.
    loop,       // A target, the iterable and perhaps a condition; the body and the `else` block.
    with,       // A value for each target, and the body.
    macro,      // Its name and parameters as targets, a default for each parameter, and the body.
    stop_loop,  // `break`.
    next_turn,  // `continue`.
  };

  Kind kind = Kind::output;
  int line = 0;
  std::vector<Expression> targets;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

struct Program {
  static constexpr std::size_t kLoopVariable = 0;

  Block body;
  std::unordered_map<std::string, std::size_t> variables = {{"loop", kLoopVariable}};
};

}  // namespace headrace::text::jinja
