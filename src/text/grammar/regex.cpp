#include "text/grammar/regex.h"

#include <cctype>
#include <charconv>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "text/grammar/nfa.h"
#include "text/utf8.h"

namespace headrace::text::grammar {
namespace {

struct Expression {
  enum class Kind : std::uint8_t { characters, sequence, choice, repeat, start, end };

  Kind kind = Kind::sequence;
  std::vector<Expression> parts = {};
  CharSet characters = {};
  Count count = {};
};
using Kind = Expression::Kind;

struct Lookahead {
  Expression expression;
  bool negative;
};

// A class of characters as each language reads it.
struct Class {
  CharSet ecma;
  CharSet python;

  static Class of(const CharSet& set) { return {set, set}; }
  Class operator~() const { return {~ecma, ~python}; }
  Class operator|(const Class& other) const { return {ecma | other.ecma, python | other.python}; }
};

Class digits() { return {{{'0', '9'}}, CharSet::category("Nd")}; }

Class word_characters() {
  static const Class word{{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}},
                          CharSet::category("L") | CharSet::category("N") | CharSet{{'_', '_'}}};
  return word;
}

Class spaces() {
  const CharSet shared = CharSet::category("Z") | CharSet{{'\t', '\r'}};
  return {shared | CharSet{{0xFEFF, 0xFEFF}}, shared | CharSet{{0x1C, 0x1F}, {0x85, 0x85}}};
}

class Parser {
 public:
  Parser(std::string_view regex, Matched matched, Budget& budget)
      : regex_(regex), rest_(regex), matched_(matched), budget_(budget) {
    if (regex.size() > kMaxRegexBytes) fail("it is longer than {} bytes", kMaxRegexBytes);
    if (!is_valid_utf8(regex)) fail("it is not valid UTF-8");
  }

  // Those at the very start are conditions on the whole text, which an automaton can check.
  std::vector<Lookahead> lookaheads(bool anchored) {
    std::vector<Lookahead> found;
    if (!rest_.starts_with("^(?=") && !rest_.starts_with("^(?!") && !anchored) return found;
    take("^");
    while (rest_.starts_with("(?=") || rest_.starts_with("(?!")) {
      const bool negative = rest_[2] == '!';
      rest_.remove_prefix(3);
      const Matched outer = matched_;
      if (negative) matched_ = outer == Matched::by_both ? Matched::by_either : Matched::by_both;
      found.push_back({group_body(), negative});
      matched_ = outer;
    }
    return found;
  }

  Expression body(bool after_lookahead) {
    Expression expression = choice();
    if (!rest_.empty()) refuse("a ) has no (");
    if (after_lookahead && expression.parts.size() > 1)
      refuse("a lookahead before one of several alternatives is not supported");
    return expression;
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    fail("{}, near byte {}", reason, regex_.size() - rest_.size());
  }

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  char32_t take_character() {
    if (rest_.empty()) refuse("it ends too soon");
    const Utf8Sequence sequence = first_utf8_sequence(rest_);
    rest_.remove_prefix(sequence.size);
    return sequence.code_point;
  }

  std::string_view take_until(char closer) {
    const std::size_t size = rest_.find(closer);
    if (size == std::string_view::npos) refuse(fmt::format("a {} is missing", closer));
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size + 1);
    return taken;
  }

  Expression choice() {
    Expression result{Kind::choice};
    do {
      Expression& sequence = result.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')')
        sequence.parts.push_back(repeated());
    } while (take("|"));
    return result;
  }

  Expression repeated() {
    if (quantifier()) refuse("there is nothing to repeat");
    Expression part = atom();
    const std::optional<Count> count = quantifier();
    if (!count) return part;
    if (take("+")) refuse("a possessive quantifier is not supported");
    take("?");  // A lazy one matches the same texts.
    Expression result{.kind = Kind::repeat, .count = *count};
    result.parts.push_back(std::move(part));
    return result;
  }

  std::optional<Count> quantifier() {
    if (take("*")) return Count{0, kUnbounded};
    if (take("+")) return Count{1, kUnbounded};
    if (take("?")) return Count{0, 1};
    const std::string_view before = rest_;
    if (!take("{")) return std::nullopt;
    const std::optional<std::uint32_t> least = number();
    const bool comma = take(",");
    const std::optional<std::uint32_t> most = comma ? number() : least;
    if ((!least && !comma) || !take("}")) {
      rest_ = before;  // A brace that begins no quantifier stands for itself.
      return std::nullopt;
    }
    const Count count{least.value_or(0), most.value_or(kUnbounded)};
    if (count.least > count.most) refuse("a repeat's bounds are out of order");
    return count;
  }

  std::optional<std::uint32_t> number() {
    std::uint32_t value = kUnbounded - 1;  // Kept if it overflows, and too large either way.
    const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value).ptr;
    if (end == rest_.data()) return std::nullopt;
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  Expression atom() {
    if (take("(")) return group();
    if (take("[")) return characters(bracket());
    if (take("."))
      return characters(~Class{{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}, {{'\n', '\n'}}});
    if (take("^") || take("\\A")) return {Kind::start};
    if (take("\\Z") || take("\\z")) return {Kind::end};
    if (take("$")) return dollar();
    if (rest_.starts_with("\\b")) refuse("\\b is not supported");
    if (const std::optional<Class> named = named_class()) return characters(*named);
    const char32_t character = single_character();
    return characters(Class::of({{character, character}}));
  }

  // Python's also matches before a final line break.
  Expression dollar() {
    if (matched_ == Matched::by_both) return {Kind::end};
    const Expression line_break{Kind::repeat, {characters(Class::of({{'\n', '\n'}}))}, {}, {0, 1}};
    return {Kind::sequence, {line_break, {Kind::end}}};
  }

  Expression characters(const Class& set) {
    budget_.spend(4 * set.python.ranges().size());
    return {
        .kind = Kind::characters,
        .characters = matched_ == Matched::by_both ? set.ecma & set.python : set.ecma | set.python};
  }

  Expression group() {
    if (take("?<=") || take("?<!")) refuse("a lookbehind is not supported");
    if (take("?=") || take("?!")) refuse("a lookahead is only supported right after an opening ^");
    if (take("?<") || take("?P<")) {
      take_until('>');
    } else if (!take("?:") && take("?")) {
      refuse("flags and special groups are not supported");
    }
    return group_body();
  }

  Expression group_body() {
    if (++depth_ > kMaxNesting) refuse(fmt::format("groups nest more than {} deep", kMaxNesting));
    Expression inside = choice();
    if (!take(")")) refuse("a ) is missing");
    --depth_;
    return inside;
  }

  Class bracket() {
    const bool negated = take("^");
    Class set;
    std::vector<CharSet::Range> ranges;
    if (rest_.starts_with(']')) refuse("a class that begins with ] is ambiguous: write \\]");
    while (!take("]")) {
      if (const std::optional<Class> named = named_class()) {
        set = set | *named;
        budget_.spend(8 * set.python.ranges().size());
        continue;
      }
      const char32_t first = single_character();
      const char32_t last = !rest_.starts_with("-]") && take("-") ? single_character() : first;
      if (last < first) refuse("a range is out of order");
      ranges.push_back({first, last});
    }
    set = set | Class::of(CharSet(std::move(ranges)));
    return negated ? ~set : set;
  }

  std::optional<Class> named_class() {
    if (take("\\d")) return digits();
    if (take("\\D")) return ~digits();
    if (take("\\w")) return word_characters();
    if (take("\\W")) return ~word_characters();
    if (take("\\s")) return spaces();
    if (take("\\S")) return ~spaces();
    const bool negated = take("\\P{");
    if (!negated && !take("\\p{")) return std::nullopt;
    const Class set = Class::of(CharSet::category(take_until('}')));
    if (set.ecma.ranges().empty()) refuse("\\p supports only general categories, such as L or Nd");
    return negated ? ~set : set;
  }

  char32_t single_character() {
    if (!take("\\")) return take_character();
    if (take("x")) return hexadecimal(2);
    if (take("U")) return hexadecimal(8);
    if (take("u")) return unicode_escape();
    const char32_t character = take_character();
    if (character > 0x7F || std::isalnum(static_cast<int>(character)) == 0) return character;
    if (character == '0' && !number()) return 0;
    if (character <= '9') refuse("back-references and octal escapes are not supported");
    const std::size_t control = std::string_view("btnvfr").find(static_cast<char>(character));
    if (control == std::string_view::npos)
      refuse(fmt::format("\\{} is not supported here", static_cast<char>(character)));
    return static_cast<char32_t>('\b' + control);
  }

  char32_t unicode_escape() {
    if (take("{")) {
      const char32_t character = hexadecimal(rest_.find('}'));
      take("}");
      return character;
    }
    return hexadecimal(4);
  }

  char32_t hexadecimal(std::size_t size) {
    const std::string_view text = rest_.substr(0, size);
    const char* end = text.data() + text.size();
    std::uint32_t value = kUnbounded;
    if (std::from_chars(text.data(), text.data() + text.size(), value, 16).ptr != end ||
        text.size() != size || value > kLastCharacter)
      refuse("an escape does not name a character");
    rest_.remove_prefix(size);
    return value;
  }

  std::string_view regex_;
  std::string_view rest_;
  Matched matched_;
  Budget& budget_;
  int depth_ = 0;
};

int append(Nfa& nfa, int from, const Expression& expression);

void append_repeat(Nfa& nfa, int from, int to, const Expression& part, Count count) {
  for (std::uint32_t i = 0; i < count.least; ++i) from = append(nfa, from, part);
  if (count.most == kUnbounded) {
    const int loop = nfa.add_state();
    nfa.add_link(from, loop);
    nfa.add_link(append(nfa, loop, part), loop);
    from = loop;
  } else {
    for (std::uint32_t i = count.least; i < count.most; ++i) {
      nfa.add_link(from, to);
      from = append(nfa, from, part);
    }
  }
  nfa.add_link(from, to);
}

// Returns the state after it. Nothing that it adds leads back to `from`.
int append(Nfa& nfa, int from, const Expression& expression) {
  const int to = nfa.add_state();
  switch (expression.kind) {
    case Kind::characters:
      nfa.add_edges(from, to, expression.characters);
      break;
    case Kind::sequence:
      for (const Expression& part : expression.parts) from = append(nfa, from, part);
      nfa.add_link(from, to);
      break;
    case Kind::choice:
      for (const Expression& part : expression.parts) nfa.add_link(append(nfa, from, part), to);
      break;
    case Kind::repeat:
      append_repeat(nfa, from, to, expression.parts[0], expression.count);
      break;
    case Kind::start:
      nfa.add_link(from, to, Nfa::Where::at_start);
      break;
    case Kind::end:
      nfa.add_link(from, to, Nfa::Where::at_end);
      break;
  }
  return to;
}

Language language_of(const Expression& expression, bool open_start, bool open_end, Budget& budget) {
  Nfa nfa(budget);
  const int start = open_start ? nfa.append(0, *any_text()) : 0;
  return nfa.determinise(append(nfa, start, expression), open_end);
}

Language compile(std::string_view regex, bool whole, Matched matched, Budget& budget) {
  Parser parser(regex, matched, budget);
  const std::vector<Lookahead> lookaheads = parser.lookaheads(whole);
  const Expression body = parser.body(!lookaheads.empty());
  Language language = language_of(body, !whole && lookaheads.empty(), !whole, budget);
  for (const Lookahead& lookahead : lookaheads) {
    const Language ahead = language_of(lookahead.expression, false, true, budget);
    language =
        lookahead.negative ? without(language, ahead, budget) : both(language, ahead, budget);
  }
  return language;
}

}  // namespace

Language whole_matches(std::string_view regex, Budget& budget) {
  return compile(regex, true, Matched::by_both, budget);
}

Language texts_containing(std::string_view regex, Matched matched, Budget& budget) {
  return compile(regex, false, matched, budget);
}

Language built_in(std::string_view regex) {
  Budget budget;
  return whole_matches(regex, budget);
}

}  // namespace headrace::text::grammar
