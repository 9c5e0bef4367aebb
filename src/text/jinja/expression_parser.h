#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace headrace::text::jinja {

// Reads lexemes and expressions for the parser of statements.
class ExpressionParser {
 public:
  // Numbers each new variable in `program`.
  ExpressionParser(std::vector<Lexeme> lexemes, Program& program);

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& next();

  // These match a name or a symbol.
  bool at(std::string_view spelling, std::size_t ahead = 0) const;
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  const Lexeme& expect_name();
  [[noreturn]] void unexpected(std::string_view wanted) const;

  // A `for` reads its iterable without the conditional, because its own `if` may follow.
  enum class Reach : std::uint8_t { target, no_conditional, everything };

  // One expression, or a tuple of them with no parentheses.
  Expression expression_list(Reach reach = Reach::everything);
  Expression expression();
  Expression variable();
  Expression filter(Expression subject);
  Expression leaf(Expression::Kind kind, Value constant = {}) const;

 private:
  Expression binary(std::size_t level);
  std::optional<Operator> accept_operator(std::size_t level);
  Expression unary(bool with_filters);
  Expression primary();
  Expression number();
  Expression collection(Expression::Kind kind, std::string_view closer);
  Expression postfix(Expression object);
  Expression subscript(Expression object);
  Expression test(Expression subject);
  void arguments(Expression& call);
  Expression wrap(Expression::Kind kind, Expression operand, Value constant = {}) const;
  void check_depth() const;

  std::vector<Lexeme> lexemes_;
  Program* program_;
  std::size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace headrace::text::jinja
