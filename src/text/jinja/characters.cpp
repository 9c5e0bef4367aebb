#include "text/jinja/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <initializer_list>

#include "text/utf8.h"

namespace headrace::text::jinja {
namespace {

constexpr Character kMalformed{.code = kReplacementCharacter, .size = 1};
constexpr char32_t kDottedCapitalI = 0x130;

using CaseMap = utf8proc_int32_t (*)(utf8proc_int32_t);

bool in_category(char32_t code, std::initializer_list<utf8proc_category_t> categories) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return std::ranges::find(categories, category) != categories.end();
}

char32_t mapped(CaseMap map, char32_t code) {
  return static_cast<char32_t>(map(static_cast<utf8proc_int32_t>(code)));
}

// utf8proc maps case one to one. The letters whose capital is several letters, such as "ß", are
// those that fold to several.
void append_capital(std::string& out, char32_t code, CaseMap first, CaseMap rest) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), folded.data(),
                                             folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || is_upper(code)) {
    append_utf8(mapped(first, code), out);
    return;
  }
  for (std::ptrdiff_t i = 0; i < count; ++i) {
    append_utf8(static_cast<char32_t>((i == 0 ? first : rest)(folded.at(i))), out);
  }
}

}  // namespace

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {.code = lead, .size = 1};
  const Utf8Sequence sequence = first_utf8_sequence(text);
  return {.code = sequence.code_point, .size = sequence.size};
}

Character last_character(std::string_view text) {
  for (std::size_t size = 1; size <= std::min<std::size_t>(text.size(), 4); ++size) {
    const std::string_view tail = text.substr(text.size() - size);
    if ((static_cast<unsigned char>(tail.front()) & 0xc0U) == 0x80U) continue;
    const Character character = first_character(tail);
    return character.size == size ? character : kMalformed;
  }
  return kMalformed;
}

void append_lower(std::string& out, char32_t code) {
  if (code < 0x80) {
    out += static_cast<char>(code >= 'A' && code <= 'Z' ? code - 'A' + 'a' : code);
  } else if (code == kDottedCapitalI) {
    out += "i\u0307";
  } else {
    append_utf8(mapped(utf8proc_tolower, code), out);
  }
}

void append_upper(std::string& out, char32_t code) {
  append_capital(out, code, utf8proc_toupper, utf8proc_toupper);
}

void append_title(std::string& out, char32_t code) {
  append_capital(out, code, utf8proc_totitle, utf8proc_tolower);
}

bool is_space(char32_t code) {
  return is_line_break(code) || code == '\t' || code == 0x1f ||
         in_category(code, {UTF8PROC_CATEGORY_ZS});
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 ||
         code == 0x2028 || code == 0x2029;
}

bool is_printable(char32_t code) {
  if (code < 0x7f) return code >= ' ';
  return !in_category(
      code, {UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CF, UTF8PROC_CATEGORY_CO, UTF8PROC_CATEGORY_CN,
             UTF8PROC_CATEGORY_ZL, UTF8PROC_CATEGORY_ZP, UTF8PROC_CATEGORY_ZS});
}

bool is_letter(char32_t code) {
  return is_cased(code) || in_category(code, {UTF8PROC_CATEGORY_LM, UTF8PROC_CATEGORY_LO});
}

bool is_digit(char32_t code) { return in_category(code, {UTF8PROC_CATEGORY_ND}); }
bool is_lower(char32_t code) { return in_category(code, {UTF8PROC_CATEGORY_LL}); }
bool is_upper(char32_t code) { return in_category(code, {UTF8PROC_CATEGORY_LU}); }

bool is_cased(char32_t code) {
  return in_category(code, {UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT});
}

bool is_case_ignorable(char32_t code) {
  return std::u32string_view(U"'.:\u00b7\u2018\u2019").find(code) != std::u32string_view::npos ||
         in_category(code, {UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME, UTF8PROC_CATEGORY_CF,
                            UTF8PROC_CATEGORY_LM, UTF8PROC_CATEGORY_SK});
}

}  // namespace headrace::text::jinja
