#include "chat/literal.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <utility>

#include "chat/markup.h"
#include "text/json_text.h"
#include "text/utf8.h"

namespace headrace::chat {
namespace {

constexpr std::string_view kEscapeLetters = "\"\\bfnrt'/";
constexpr std::string_view kEscapeMeanings = "\"\\\b\f\n\r\t'/";

std::optional<char32_t> read_hex(std::string_view text, std::size_t digits) {
  if (text.size() < digits) return std::nullopt;
  std::uint32_t value = 0;
  text = text.substr(0, digits);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, 16);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

class LiteralReader {
 public:
  explicit LiteralReader(std::string_view text) : rest_(text) {}

  std::optional<std::string> read() {
    if (!value(0)) return std::nullopt;
    skip_space();
    return rest_.empty() ? std::optional(std::move(json_)) : std::nullopt;
  }

 private:
  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(kSpaces), rest_.size()));
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  bool value(int depth) {
    skip_space();
    if (rest_.empty() || depth > kMaxLiteralDepth) return false;
    if (take("{")) return items("}", depth);
    if (take("[")) return items("]", depth);
    if (take("(")) return items(")", depth);
    return at_quote() ? string() : word() || number();
  }

  bool items(std::string_view closer, int depth) {
    const bool object = closer == "}";
    json_ += object ? '{' : '[';
    bool comma = false;
    for (int count = 0;; ++count) {
      skip_space();
      if (take(closer)) {
        json_ += object ? '}' : ']';
        return closer != ")" || count != 1 || comma;  // "(1)" is no tuple.
      }
      if (count > 0 && !comma) return false;
      if (count > 0) json_ += ',';
      if ((object && !key()) || !value(depth + 1)) return false;
      skip_space();
      comma = take(",");
    }
  }

  bool key() {
    if (at_quote()) {
      if (!string()) return false;
    } else {
      json_ += '"';
      if (!number()) return false;
      json_ += '"';
    }
    json_ += ':';
    skip_space();
    return take(":");
  }

  bool at_quote() const { return rest_.starts_with('"') || rest_.starts_with('\''); }

  bool string() {
    const char quote = rest_.front();
    rest_.remove_prefix(1);
    std::string text;
    while (!rest_.empty() && rest_.front() != quote) {
      if (rest_.front() == '\\') {
        rest_.remove_prefix(read_escape(rest_, text));
      } else {
        text += rest_.front();
        rest_.remove_prefix(1);
      }
    }
    json_ += text::json_string(text);
    return take({&quote, 1});
  }

  bool word() {
    static constexpr std::array<std::pair<std::string_view, std::string_view>, 3> kWords{
        {{"true", "True"}, {"false", "False"}, {"null", "None"}}};
    return std::ranges::any_of(kWords, [&](const auto& spellings) {
      if (!take(spellings.first) && !take(spellings.second)) return false;
      json_ += spellings.first;
      return true;
    });
  }

  bool digits() {
    const std::size_t count = std::min(rest_.find_first_not_of("0123456789"), rest_.size());
    rest_.remove_prefix(count);
    return count > 0;
  }

  bool number() {
    const std::string_view start = rest_;
    take("-");
    if (!take("0") && !digits()) return false;
    if (take(".") && !digits()) return false;
    if (take("e") || take("E")) {
      if (!take("+")) take("-");
      if (!digits()) return false;
    }
    const std::string_view spelling = start.substr(0, start.size() - rest_.size());
    json_ += spelling;
    // Most readers of JSON refuse a number that no double can hold.
    double unused = 0;
    return std::from_chars(spelling.data(), spelling.data() + spelling.size(), unused).ec ==
           std::errc{};
  }

  std::string_view rest_;
  std::string json_;
};

}  // namespace

std::optional<std::string> literal_to_json(std::string_view text) {
  return LiteralReader(text).read();
}

std::size_t read_escape(std::string_view text, std::string& out) {
  const char letter = text.size() > 1 ? text[1] : '\0';
  if (const std::size_t index = kEscapeLetters.find(letter); index != std::string_view::npos) {
    out += kEscapeMeanings[index];
    return 2;
  }
  const std::size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  const std::optional<char32_t> first =
      digits > 0 ? read_hex(text.substr(2), digits) : std::nullopt;
  if (!first) {
    out += '\\';
    return 1;
  }
  char32_t code = *first;
  std::size_t size = 2 + digits;
  if (letter == 'u' && code >= 0xD800 && code < 0xDC00 && text.substr(size).starts_with("\\u")) {
    const char32_t low = read_hex(text.substr(size + 2), 4).value_or(0);
    if (low >= 0xDC00 && low < 0xE000) {
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
      size = kMaxEscapeBytes;
    }
  }
  const bool scalar = code < 0xD800 || (code >= 0xE000 && code <= 0x10FFFF);
  text::append_utf8(scalar ? code : text::kReplacementCharacter, out);
  return size;
}

}  // namespace headrace::chat
