#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/text_operations.h"

namespace headrace::text::jinja {
namespace {

using Kind = Expression::Kind;

// From the loosest to the tightest. Jinja's `**` associates to the left like the others.
enum Level : std::uint8_t { kOr, kAnd, kComparison, kSum, kJoin, kProduct, kPower, kUnary };

struct Spelling {
  std::string_view symbol;
  Level level;
  Operator op;
};

constexpr auto kOperators = std::to_array<Spelling>({
    {"==", kComparison, Operator::equal},
    {"!=", kComparison, Operator::not_equal},
    {"<", kComparison, Operator::less},
    {"<=", kComparison, Operator::less_equal},
    {">", kComparison, Operator::greater},
    {">=", kComparison, Operator::greater_equal},
    {"in", kComparison, Operator::in},
    {"+", kSum, Operator::add},
    {"-", kSum, Operator::subtract},
    {"~", kJoin, Operator::concatenate},
    {"*", kProduct, Operator::multiply},
    {"/", kProduct, Operator::divide},
    {"//", kProduct, Operator::floor_divide},
    {"%", kProduct, Operator::modulo},
    {"**", kPower, Operator::power},
});

[[noreturn]] void too_deep(int line) {
  fail_at(line, fmt::format("an expression is nested more than {} levels deep", kMaxSyntaxDepth));
}

// Trees also grow without the parser recursing, as in `a.b.c.d`.
void adopt(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxSyntaxDepth) too_deep(parent.line);
  parent.operands.push_back(std::move(operand));
}

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Lexeme> lexemes, Program& program)
    : lexemes_(std::move(lexemes)), program_(&program) {}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  ++position_;
  return lexeme;
}

bool ExpressionParser::at(std::string_view spelling, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::name || lexeme.kind == Lexeme::Kind::symbol) &&
         lexeme.spelling == spelling;
}

bool ExpressionParser::accept(std::string_view spelling) {
  if (!at(spelling)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view spelling) {
  if (!accept(spelling)) unexpected(fmt::format("'{}'", spelling));
}

const Lexeme& ExpressionParser::expect_name() {
  if (peek().kind != Lexeme::Kind::name) unexpected("a name");
  return next();
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  fail_at(peek().line, fmt::format("expected {}, found '{}'", wanted, excerpt(peek().spelling)));
}

void ExpressionParser::check_depth() const {
  if (depth_ > kMaxSyntaxDepth) too_deep(peek().line);
}

Expression ExpressionParser::leaf(Kind kind, Value constant) const {
  Expression node;
  node.kind = kind;
  node.line = peek().line;
  node.constant = std::move(constant);
  return node;
}

Expression ExpressionParser::wrap(Kind kind, Expression operand, Value constant) const {
  Expression node = leaf(kind, std::move(constant));
  adopt(node, std::move(operand));
  return node;
}

Expression ExpressionParser::expression_list(Reach reach) {
  const auto one = [&] {
    if (reach == Reach::target) return postfix(primary());
    return reach == Reach::everything ? expression() : binary(kOr);
  };
  Expression first = one();
  if (!at(",")) return first;
  Expression tuple = wrap(Kind::tuple, std::move(first));
  while (accept(",") && !at(")") && !at("%}") && !at("}}")) adopt(tuple, one());
  return tuple;
}

Expression ExpressionParser::expression() {
  const Descent descent(depth_);
  check_depth();
  Expression result = binary(kOr);
  while (accept("if")) {
    Expression conditional = wrap(Kind::conditional, binary(kOr));
    adopt(conditional, std::move(result));
    adopt(conditional,
          accept("else") ? expression() : leaf(Kind::constant, Undefined{Text("else")}));
    result = std::move(conditional);
  }
  return result;
}

std::optional<Operator> ExpressionParser::accept_operator(std::size_t level) {
  if (level == kComparison && at("not") && at("in", 1)) {
    position_ += 2;
    return Operator::not_in;
  }
  for (const Spelling& spelling : kOperators) {
    if (spelling.level == level && accept(spelling.symbol)) return spelling.op;
  }
  return std::nullopt;
}

Expression ExpressionParser::binary(std::size_t level) {
  if (level == kUnary) return unary(true);
  if (level == kComparison && accept("not")) {
    const Descent descent(depth_);
    check_depth();
    return wrap(Kind::negation, binary(level));
  }
  constexpr std::array kKinds = {Kind::any, Kind::all, Kind::comparison, Kind::arithmetic};
  Expression result = binary(level + 1);
  for (bool chained = false;; chained = true) {
    const std::optional<Operator> op = accept_operator(level);
    if (!op && (level > kAnd || !accept(level == kOr ? "or" : "and"))) return result;
    if (!chained) result = wrap(kKinds.at(std::min<std::size_t>(level, kSum)), std::move(result));
    if (op) result.operators.push_back(*op);
    adopt(result, binary(level + 1));
  }
}

Expression ExpressionParser::unary(bool with_filters) {
  Expression result;
  if (at("-") || at("+")) {
    const Descent descent(depth_);
    check_depth();
    const int sign = next().spelling == "-" ? -1 : 1;
    result = wrap(Kind::sign, unary(false), sign);
  } else {
    result = postfix(primary());
  }
  while (with_filters && (at("|") || at("is"))) {
    result = next().spelling == "|" ? filter(std::move(result)) : test(std::move(result));
  }
  return result;
}

Expression ExpressionParser::primary() {
  if (accept("true") || accept("True")) return leaf(Kind::constant, true);
  if (accept("false") || accept("False")) return leaf(Kind::constant, false);
  if (accept("none") || accept("None")) return leaf(Kind::constant, None{});
  if (peek().kind == Lexeme::Kind::name) return variable();
  if (peek().kind == Lexeme::Kind::number) return number();
  if (peek().kind == Lexeme::Kind::string) {
    std::string text;
    while (peek().kind == Lexeme::Kind::string) text += next().spelling;
    return leaf(Kind::constant, Text(text));
  }
  if (accept("[")) return collection(Kind::list, "]");
  if (accept("{")) return collection(Kind::dict, "}");
  if (!accept("(")) unexpected("an expression");
  Expression inner = at(")") ? leaf(Kind::tuple) : expression_list();
  expect(")");
  return inner;
}

Expression ExpressionParser::variable() {
  Expression node = leaf(Kind::variable, Text(peek().spelling));
  auto& variables = program_->variables;
  node.variable = variables.emplace(expect_name().spelling, variables.size()).first->second;
  return node;
}

Expression ExpressionParser::number() {
  std::string digits = peek().spelling;
  std::erase(digits, '_');
  const char* end = digits.data() + digits.size();
  const auto read = [&](auto value, std::size_t skipped, auto... base) {
    const auto [stop, error] = std::from_chars(digits.data() + skipped, end, value, base...);
    if (stop != end || error != std::errc()) unexpected("a number that fits in 64 bits");
    next();
    return leaf(Kind::constant, value);
  };
  if (digits.find_first_of("xX") == 1) return read(std::uint64_t{}, 2, 16);
  if (digits.find_first_of("oO") == 1) return read(std::uint64_t{}, 2, 8);
  if (digits.find_first_of("bB") == 1) return read(std::uint64_t{}, 2, 2);
  return digits.find_first_of(".eE") == std::string::npos ? read(std::uint64_t{}, 0) : read(0.0, 0);
}

Expression ExpressionParser::collection(Kind kind, std::string_view closer) {
  Expression node = leaf(kind);
  while (!at(closer)) {
    adopt(node, expression());
    if (kind == Kind::dict) {
      expect(":");
      adopt(node, expression());
    }
    if (!accept(",")) break;
  }
  expect(closer);
  return node;
}

Expression ExpressionParser::postfix(Expression object) {
  for (;;) {
    if (accept("[")) {
      object = subscript(std::move(object));
    } else if (at("(")) {
      object = wrap(Kind::call, std::move(object));
      arguments(object);
    } else if (!accept(".")) {
      return object;
    } else if (peek().kind == Lexeme::Kind::number) {
      object = wrap(Kind::item, std::move(object));
      adopt(object, number());
    } else {
      object = wrap(Kind::attribute, std::move(object), Text(expect_name().spelling));
    }
  }
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return at(":") || at("]") ? leaf(Kind::constant) : expression(); };
  Expression node = wrap(Kind::item, std::move(object));
  adopt(node, at(":") ? bound() : expression());
  if (accept(":")) {
    node.kind = Kind::slice;
    adopt(node, bound());
    accept(":");
    adopt(node, bound());
  }
  expect("]");
  return node;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression node = wrap(Kind::filter, std::move(subject), Text(peek().spelling));
  node.builtin = find_filter(expect_name().spelling);
  if (at("(")) arguments(node);
  return node;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression node = wrap(Kind::test, std::move(subject), Text(peek().spelling));
  node.builtin = find_test(expect_name().spelling);
  // One argument needs no parentheses, as in `x is divisibleby 3`.
  const bool starts_value = peek().kind != Lexeme::Kind::symbol || at("[") || at("{");
  if (at("(")) {
    arguments(node);
  } else if (starts_value && !at("else") && !at("or") && !at("and")) {
    adopt(node, postfix(primary()));
  }
  if (negated) return wrap(Kind::negation, std::move(node));
  return node;
}

void ExpressionParser::arguments(Expression& call) {
  expect("(");
  while (!at(")")) {
    if (at("*") || at("**")) fail_at(peek().line, "unpacking arguments with * is not supported");
    if (at("=", 1)) {
      call.keywords.emplace_back(expect_name().spelling);
      next();
    } else if (!call.keywords.empty()) {
      unexpected("a keyword argument");
    }
    adopt(call, expression());
    if (!accept(",")) break;
  }
  expect(")");
}

}  // namespace headrace::text::jinja
