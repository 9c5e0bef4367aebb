#include "text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/expression_parser.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

using Kind = Statement::Kind;
using Reach = ExpressionParser::Reach;

void check_target(const Expression& target) {
  using enum Expression::Kind;
  if (target.kind == tuple) {
    std::ranges::for_each(target.operands, check_target);
  } else if ((target.kind == attribute ? target.operands.front() : target).kind != variable) {
    fail_at(target.line, "only a variable or a namespace's attribute can be assigned to");
  }
}

// As in Jinja, an unknown filter or test under a condition is an error only if it is reached.
void check_builtins(const Expression& expression) {
  using enum Expression::Kind;
  if (expression.kind == conditional) return;
  if ((expression.kind == filter || expression.kind == test) && expression.builtin == nullptr) {
    fail_at(expression.line,
            fmt::format("the {} '{}' is not supported", expression.kind == test ? "test" : "filter",
                        excerpt(expression.constant.expect_text().view())));
  }
  for (const Expression& operand : expression.operands) check_builtins(operand);
}

void check_builtins(const Block& block) {
  for (const Statement& statement : block) {
    if (statement.kind == Kind::branch) continue;
    for (const Expression& expression : statement.expressions) check_builtins(expression);
    for (const Block& inner : statement.blocks) check_builtins(inner);
  }
}

class Parser {
 public:
  Parser(std::string_view source, Program& program) : in_(lex(source), program) {}

  // Stops at the end, or after the "{%" of a tag that is one of `closers`.
  Block statements(std::initializer_list<std::string_view> closers) {
    Block block;
    while (in_.peek().kind != Lexeme::Kind::end) {
      const bool tag = in_.accept("{%");
      if (tag && std::ranges::any_of(closers, [&](auto name) { return in_.at(name); })) break;
      Statement& statement = block.emplace_back();
      statement.line = in_.peek().line;
      if (tag) {
        read_tag(statement);
        in_.expect("%}");
      } else if (in_.accept("{{")) {
        statement.expressions.push_back(in_.expression_list());
        in_.expect("}}");
      } else {
        statement.expressions.push_back(
            in_.leaf(Expression::Kind::constant, Text(in_.next().spelling)));
      }
    }
    return block;
  }

 private:
  void read_tag(Statement& statement) {
    const std::string& name = in_.expect_name().spelling;
    if (name == "if") return read_if(statement);
    if (name == "for") return read_for(statement);
    if (name == "set") return read_set(statement);
    if (name == "with") return read_with(statement);
    if (name == "macro") return read_macro(statement);
    if (name == "filter") return read_capture(statement, in_.filter(captured()), "endfilter");
    if (name == "generation") return read_capture(statement, captured(), "endgeneration");
    if (name == "break" || name == "continue") {
      if (!in_loop_) fail_at(statement.line, fmt::format("'{}' is outside a loop", name));
      statement.kind = name == "break" ? Kind::stop_loop : Kind::next_turn;
      return;
    }
    const bool stray = name.starts_with("end") || name == "else" || name == "elif";
    fail_at(statement.line, fmt::format("the tag '{}' is {}", excerpt(name),
                                        stray ? "out of place" : "not supported"));
  }

  // Reads from the end of the opening tag, and returns the name of the closing one.
  std::string_view read_block(Statement& statement,
                              std::initializer_list<std::string_view> closers) {
    const Descent descent(depth_);
    if (depth_ > kMaxSyntaxDepth) {
      fail_at(statement.line,
              fmt::format("blocks are nested more than {} levels deep", kMaxSyntaxDepth));
    }
    in_.accept(":");
    in_.expect("%}");
    statement.blocks.push_back(statements(closers));
    if (in_.peek().kind == Lexeme::Kind::end) {
      fail_at(statement.line, fmt::format("a block has no '{}'", *closers.begin()));
    }
    return in_.next().spelling;
  }

  void read_if(Statement& statement) {
    statement.kind = Kind::branch;
    std::string_view closer = "elif";
    while (closer == "elif") {
      statement.expressions.push_back(in_.expression_list(Reach::no_conditional));
      closer = read_block(statement, {"endif", "elif", "else"});
    }
    if (closer == "else") read_block(statement, {"endif"});
  }

  void read_for(Statement& statement) {
    statement.kind = Kind::loop;
    read_target(statement);
    in_.expect("in");
    statement.expressions.push_back(in_.expression_list(Reach::no_conditional));
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    if (in_.at("recursive")) fail_at(statement.line, "a recursive loop is not supported");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view closer = read_block(statement, {"endfor", "else"});
    in_loop_ = was_in_loop;
    if (closer == "else") read_block(statement, {"endfor"});
  }

  void read_set(Statement& statement) {
    statement.kind = Kind::assign;
    read_target(statement);
    if (in_.accept("=")) {
      statement.expressions.push_back(in_.expression_list());
    } else {
      read_capture(statement, captured(), "endset");
    }
  }

  void read_with(Statement& statement) {
    statement.kind = Kind::with;
    while (!in_.at("%}")) {
      if (!statement.targets.empty()) in_.expect(",");
      read_target(statement);
      in_.expect("=");
      statement.expressions.push_back(in_.expression());
    }
    read_block(statement, {"endwith"});
  }

  void read_macro(Statement& statement) {
    statement.kind = Kind::macro;
    statement.targets.push_back(in_.variable());
    in_.expect("(");
    while (!in_.accept(")")) {
      if (!statement.expressions.empty()) in_.expect(",");
      statement.targets.push_back(in_.variable());
      const Undefined absent{statement.targets.back().constant.expect_text()};
      statement.expressions.push_back(
          in_.accept("=") ? in_.expression() : in_.leaf(Expression::Kind::constant, absent));
    }
    const bool was_in_loop = std::exchange(in_loop_, false);
    read_block(statement, {"endmacro"});
    in_loop_ = was_in_loop;
  }

  void read_target(Statement& statement) {
    statement.targets.push_back(in_.expression_list(Reach::target));
    check_target(statement.targets.back());
  }

  void read_capture(Statement& statement, Expression result, std::string_view closer) {
    while (in_.accept("|")) result = in_.filter(std::move(result));
    statement.expressions.push_back(std::move(result));
    read_block(statement, {closer});
  }

  Expression captured() const { return in_.leaf(Expression::Kind::captured); }

  ExpressionParser in_;
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Program parse(std::string_view source) {
  Program program;
  program.body = Parser(source, program).statements({});
  check_builtins(program.body);
  return program;
}

}  // namespace headrace::text::jinja
