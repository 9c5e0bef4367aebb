#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "text/jinja/text_operations.h"
#include "text/utf8.h"

namespace headrace::text::jinja {
namespace {

using Kind = Lexeme::Kind;

constexpr std::string_view kDigits = "0123456789";

// As in Jinja, every line ends in "\n", and the last line does not.
std::string normalise_lines(std::string_view source) {
  std::string out;
  for (; !source.empty(); source.remove_prefix(1)) {
    if (!source.starts_with("\r\n")) out += source.front() == '\r' ? '\n' : source.front();
  }
  if (out.ends_with('\n')) out.pop_back();
  return out;
}

std::string_view without_leading_space(std::string_view text) {
  while (!text.empty() && is_space(first_character(text).code)) {
    text.remove_prefix(first_character(text).size);
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && is_space(last_character(text).code)) {
    text.remove_suffix(last_character(text).size);
  }
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      std::size_t tag = rest_.find('{');
      while (tag != Text::kNowhere && !is_one_of(tag + 1, "{%#")) tag = rest_.find('{', tag + 1);
      read_data(std::min(tag, rest_.size()));
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const std::size_t size = lone_tag_size(rest_, "raw")) {
        read_raw(size);
      } else if (!rest_.empty()) {
        read_tag();
      }
    }
    add(Kind::end, {});
    return std::move(lexemes_);
  }

 private:
  bool is_one_of(std::size_t offset, std::string_view choices) const {
    return offset < rest_.size() && choices.find(rest_[offset]) != Text::kNowhere;
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(size);
    return taken;
  }

  void skip_space() { take(rest_.size() - without_leading_space(rest_).size()); }

  void add(Kind kind, std::string_view spelling) {
    lexemes_.push_back({.kind = kind, .line = line_, .spelling = std::string(spelling)});
  }

  // The text up to a tag or the end, less the whitespace that the tag removes.
  void read_data(std::size_t size) {
    const std::size_t offset = source_.size() - rest_.size();
    std::string_view data = rest_.substr(0, size);
    if (is_one_of(size + 2, "-")) {
      data = without_trailing_space(data);
    } else if (is_one_of(size + 1, "%#") && !is_one_of(size + 2, "+")) {
      const std::size_t line_start = data.rfind('\n') + 1;
      const bool whole_line = line_start > 0 || offset == 0 || source_[offset - 1] == '\n';
      if (whole_line && without_leading_space(data.substr(line_start)).empty()) {
        data = data.substr(0, line_start);
      }
    }
    if (!data.empty()) add(Kind::data, data);
    take(size);
  }

  void open_tag() { take(is_one_of(2, "-+") ? 3 : 2); }

  // Takes the rest of a tag, and the whitespace that it removes.
  void close_tag(std::size_t size, bool trims_newline) {
    const std::string_view tag = take(size);
    const char sign = size > 2 ? tag[size - 3] : ' ';
    if (sign == '-') skip_space();
    if (sign != '+' && trims_newline && rest_.starts_with('\n')) take(1);
  }

  void skip_comment() {
    open_tag();
    const std::size_t end = rest_.find("#}");
    if (end == Text::kNowhere) fail_at(line_, "a comment is not closed");
    close_tag(end + 2, true);
  }

  // The size of the tag `{% name %}` if the text starts with it, else 0.
  static std::size_t lone_tag_size(std::string_view text, std::string_view name) {
    std::string_view rest = text;
    const auto accept = [&](std::string_view prefix) {
      const bool found = rest.starts_with(prefix);
      if (found) rest.remove_prefix(prefix.size());
      return found;
    };
    if (!accept("{%-") && !accept("{%+") && !accept("{%")) return 0;
    rest = without_leading_space(rest);
    if (!accept(name)) return 0;
    rest = without_leading_space(rest);
    return accept("-%}") || accept("+%}") || accept("%}") ? text.size() - rest.size() : 0;
  }

  void read_raw(std::size_t tag_size) {
    close_tag(tag_size, false);
    for (std::size_t at = rest_.find("{%"); at != Text::kNowhere; at = rest_.find("{%", at + 1)) {
      if (const std::size_t size = lone_tag_size(rest_.substr(at), "endraw")) {
        read_data(at);
        close_tag(size, true);
        return;
      }
    }
    fail_at(line_, "'raw' has no 'endraw'");
  }

  void read_tag() {
    const bool statement = rest_.starts_with("{%");
    const std::string_view closer = statement ? "%}" : "}}";
    const int first_line = line_;
    add(Kind::symbol, rest_.substr(0, 2));
    open_tag();
    int braces = 0;  // In `{{ {1: {2: 3}} }}` the first "}}" closes dicts.
    for (skip_space(); !rest_.empty(); skip_space()) {
      const std::size_t sign = is_one_of(0, statement ? "-+" : "-") ? 1 : 0;
      if (braces <= 0 && rest_.substr(sign).starts_with(closer)) {
        add(Kind::symbol, closer);
        close_tag(sign + 2, statement);
        return;
      }
      if (is_one_of(0, "{}")) braces += rest_.front() == '{' ? 1 : -1;
      read_lexeme();
    }
    fail_at(first_line, fmt::format("a tag has no '{}'", closer));
  }

  void read_lexeme() {
    if (is_one_of(0, "'\"")) {
      read_string();
    } else if (is_one_of(0, kDigits)) {
      read_number();
    } else if (const std::size_t size = word_end(0)) {
      add(Kind::name, take(size));
    } else if (is_one_of(0, "+-*/%~[](){}<>=!.:|,")) {
      const bool doubled = is_one_of(0, "*/") && is_one_of(1, rest_.substr(0, 1));
      add(Kind::symbol, take(doubled || (is_one_of(0, "=!<>") && is_one_of(1, "=")) ? 2 : 1));
    } else {
      const std::string_view character = rest_.substr(0, first_character(rest_).size);
      fail_at(line_, fmt::format("unexpected character '{}'", character));
    }
  }

  std::size_t word_end(std::size_t offset) const {
    while (offset < rest_.size()) {
      const auto [code, size] = first_character(rest_.substr(offset));
      if (code != '_' && !is_letter(code) && !is_digit(code)) break;
      offset += size;
    }
    return offset;
  }

  void read_number() {
    const auto digits_end = [&](std::size_t offset) {
      while (is_one_of(offset, "0123456789_")) ++offset;
      return offset;
    };
    std::size_t end = digits_end(0);
    if (rest_.starts_with('0') && is_one_of(1, "xXoObB")) {
      end = word_end(0);
    } else if (lexemes_.back().spelling != ".") {  // `a.0.1` is two subscripts.
      if (is_one_of(end, ".") && is_one_of(end + 1, kDigits)) end = digits_end(end + 1);
      const std::size_t exponent = end + (is_one_of(end + 1, "+-") ? 2 : 1);
      if (is_one_of(end, "eE") && is_one_of(exponent, kDigits)) end = digits_end(exponent);
    }
    add(Kind::number, take(end));
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!rest_.starts_with(quote)) {
      if (rest_.size() < 2) fail_at(first_line, "a string is not closed");
      if (const std::string_view next = take(1); next == "\\") {
        read_escape(text);
      } else {
        text += next;
      }
    }
    add(Kind::string, text);
    take(1);
  }

  // Python's escapes. A backslash that starts none stays in the string.
  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (is_one_of(0, kLetters)) {
      text += kMeanings[kLetters.find(take(1))];
    } else if (is_one_of(0, "\n")) {
      take(1);
    } else if (is_one_of(0, "xuU")) {
      read_code(text, std::size_t{2} << std::string_view("xuU").find(take(1)), 16);
    } else if (is_one_of(0, "01234567")) {
      std::size_t digits = 1;
      while (digits < 3 && is_one_of(digits, "01234567")) ++digits;
      read_code(text, digits, 8);
    } else if (is_one_of(0, "N")) {
      fail_at(line_, "the escape \\N is not supported");
    } else {
      text += '\\';
    }
  }

  void read_code(std::string& text, std::size_t count, int base) {
    const std::string digits(take(std::min(count, rest_.size())));
    std::uint32_t code = 0;
    const char* stop =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    if (std::cmp_not_equal(stop - digits.data(), count) || code > 0x10ffff || surrogate) {
      fail_at(line_, "an escape in a string names no character");
    }
    append_utf8(code, text);
  }

  std::string_view source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source) {
  const std::string normalised = normalise_lines(source);
  if (const std::size_t valid = valid_utf8_size(normalised); valid < normalised.size()) {
    const auto breaks = std::ranges::count(normalised.substr(0, valid), '\n');
    fail_at(1 + static_cast<int>(breaks), "the text is not UTF-8");
  }
  return Lexer(normalised).run();
}

void fail_at(int line, std::string_view reason) {
  fail("chat template, line {}: {}", line, reason);
}

}  // namespace headrace::text::jinja
