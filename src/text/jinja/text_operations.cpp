#include "text/jinja/text_operations.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace headrace::text::jinja {
namespace {

constexpr char32_t kCapitalSigma = 0x3a3;
constexpr std::string_view kFinalSigma = "\u03c2";

bool starts_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80U; }

// How many bytes at one side of the text are characters for which `test(code, bytes)` holds.
template <class Test>
std::size_t stretch(std::string_view text, Side side, const Test& test) {
  const bool left = side == Side::left;
  std::string_view rest = text;
  while (!rest.empty()) {
    spend(1);
    const auto [code, size] = left ? first_character(rest) : last_character(rest);
    if (!test(code, rest.substr(left ? 0 : rest.size() - size, size))) break;
    rest = rest.substr(left ? size : 0, rest.size() - size);
  }
  return text.size() - rest.size();
}

// Removes `count` bytes from one side of the text and returns them.
Text take(Text& text, Side side, std::size_t count) {
  const std::size_t kept = text.size() - count;
  Text taken = text.substr(side == Side::left ? 0 : kept, count);
  text = text.substr(side == Side::left ? count : 0, kept);
  return taken;
}

void add_part(std::vector<Text>& parts, const Text& part) {
  if (parts.size() == kMaxItems) fail("a string is split into more than {} parts", kMaxItems);
  spend_bytes(sizeof(Text));
  parts.push_back(part);
}

std::vector<Text> split_at_spaces(Text text, std::size_t max_splits, Side from) {
  const auto in_word = [](char32_t code, std::string_view /*bytes*/) { return !is_space(code); };
  std::vector<Text> parts;
  for (text = strip(text, from); !text.empty(); text = strip(text, from)) {
    const bool last = parts.size() == max_splits;
    add_part(parts, take(text, from, last ? text.size() : stretch(text.view(), from, in_word)));
  }
  return parts;
}

std::vector<Text> split_from_left(Text text, std::string_view separator, std::size_t max_splits) {
  std::vector<Text> parts;
  while (parts.size() < max_splits) {
    const std::size_t at = find(text.view(), separator);
    if (at == Text::kNowhere) break;
    add_part(parts, text.substr(0, at));
    text = text.substr(at + separator.size());
  }
  add_part(parts, text);
  return parts;
}

std::string mirrored(std::string_view text) {
  spend_bytes(text.size());
  return {text.rbegin(), text.rend()};
}

// The C library has a linear search forwards only, so this splits the mirror image.
std::vector<Text> split_from_right(Text text, std::string_view separator, std::size_t max_splits) {
  std::vector<Text> parts =
      split_from_left(Text(mirrored(text.view())), mirrored(separator), max_splits);
  for (Text& part : parts) {
    part = take(text, Side::right, part.size());
    take(text, Side::right, std::min(separator.size(), text.size()));
  }
  return parts;
}

bool is_next_to_cased(std::string_view text, Side side) {
  const std::size_t skipped = stretch(text, side, [](char32_t code, std::string_view /*bytes*/) {
    return is_case_ignorable(code);
  });
  if (skipped == text.size()) return false;
  return is_cased(side == Side::left ? first_character(text.substr(skipped)).code
                                     : last_character(text.substr(0, text.size() - skipped)).code);
}

// Lowers every character but those that `starts_word(code)` picks, which become capitals.
template <class StartsWord>
Text recase(const Text& text, StartsWord starts_word,
            decltype(&append_title) append_capital = append_title) {
  Text out;
  append_respelled(out, text, [&](char32_t code, std::size_t offset, std::string& spelling) {
    if (starts_word(code)) {
      append_capital(spelling, code);
    } else if (code == kCapitalSigma &&
               is_next_to_cased(text.view().substr(0, offset), Side::right) &&
               !is_next_to_cased(text.view().substr(offset + 2), Side::left)) {
      spelling += kFinalSigma;
    } else {
      append_lower(spelling, code);
    }
    return true;
  });
  return out.with_markup(text.is_markup());
}

}  // namespace

std::size_t count_characters(std::string_view text) {
  spend_bytes(text.size());
  return std::ranges::count_if(text, starts_character);
}

std::size_t offset_of_character(std::string_view text, std::size_t index) {
  std::size_t offset = 0;
  for (std::size_t seen = 0; offset < text.size(); ++offset) {
    if (starts_character(text[offset]) && seen++ == index) break;
  }
  spend_bytes(offset);
  return offset;
}

std::size_t find(std::string_view text, std::string_view needle, Side from) {
  if (from == Side::right) {
    const std::string backwards = mirrored(text);
    const std::size_t at = find(backwards, mirrored(needle));
    return at == Text::kNowhere ? at : text.size() - at - needle.size();
  }
  const auto* match =
      static_cast<const char*>(memmem(text.data(), text.size(), needle.data(), needle.size()));
  const std::size_t at = match == nullptr ? Text::kNowhere : match - text.data();
  spend_bytes(std::min(at, text.size()) + needle.size());
  return at;
}

Text strip(const Text& text, Side side, const std::optional<Text>& characters) {
  const auto unwanted = [&](char32_t code, std::string_view bytes) {
    return characters ? find(characters->view(), bytes) != Text::kNowhere : is_space(code);
  };
  Text rest = text;
  for (const Side end : {Side::left, Side::right}) {
    if (side == end || side == Side::both) take(rest, end, stretch(rest.view(), end, unwanted));
  }
  return rest;
}

std::vector<Text> split(Text text, const std::optional<Text>& separator, std::size_t max_splits,
                        Side from) {
  if (separator && separator->empty()) fail("cannot split at an empty separator");
  const auto split_at = from == Side::left ? split_from_left : split_from_right;
  std::vector<Text> parts = separator ? split_at(std::move(text), separator->view(), max_splits)
                                      : split_at_spaces(std::move(text), max_splits, from);
  if (from == Side::right) std::ranges::reverse(parts);
  return parts;
}

std::vector<Text> split_lines(Text text, bool keep_ends) {
  const auto in_line = [](char32_t code, std::string_view /*bytes*/) {
    return !is_line_break(code);
  };
  std::vector<Text> lines;
  while (!text.empty()) {
    const std::size_t size = stretch(text.view(), Side::left, in_line);
    const std::string_view rest = text.view().substr(size);
    std::size_t end = size;
    if (!rest.empty()) end += rest.starts_with("\r\n") ? 2 : first_character(rest).size;
    add_part(lines, take(text, Side::left, end).substr(0, keep_ends ? end : size));
  }
  return lines;
}

Text replace(Text text, const Text& old, const Text& replacement, std::size_t max_count) {
  Text out = Text().with_markup(text.is_markup());
  for (std::size_t count = 0; count < max_count; ++count) {
    std::size_t at = find(text.view(), old.view());
    // The empty string is found once at each boundary between characters.
    if (old.empty() && count > 0)
      at = text.empty() ? Text::kNowhere : offset_of_character(text.view(), 1);
    if (at == Text::kNowhere) break;
    out.append(text.substr(0, at)).append(replacement);
    text = text.substr(at + old.size());
  }
  return out.append(text);
}

Text lower(const Text& text) {
  return recase(text, [](char32_t /*code*/) { return false; });
}

Text upper(const Text& text) {
  Text out;
  append_respelled(out, text, [](char32_t code, std::size_t /*offset*/, std::string& spelling) {
    append_upper(spelling, code);
    return true;
  });
  return out.with_markup(text.is_markup());
}

Text capitalize(const Text& text) {
  return recase(text, [seen = 0](char32_t /*code*/) mutable { return seen++ == 0; });
}

Text title(const Text& text) {
  return recase(text, [in_word = false](char32_t code) mutable {
    return !std::exchange(in_word, is_cased(code));
  });
}

Text title_words(const Text& text) {
  const auto starts_word = [after_break = true](char32_t code) mutable {
    const bool opens = std::u32string_view(U"-({[<").find(code) != Text::kNowhere;
    return std::exchange(after_break, opens || is_space(code));
  };
  return recase(text, starts_word, append_upper);
}

bool all_cased(std::string_view text, bool (*test)(char32_t)) {
  bool found = false;
  const std::size_t passed =
      stretch(text, Side::left, [&](char32_t code, std::string_view /*bytes*/) {
        found = found || is_cased(code);
        return !is_cased(code) || test(code);
      });
  return found && passed == text.size();
}

Text escape_html(const Text& text) {
  if (text.is_markup()) return text;
  Text out;
  append_respelled(out, text, [](char32_t code, std::size_t /*offset*/, std::string& spelling) {
    constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const std::size_t index = std::u32string_view(U"&<>'\"").find(code);
    if (index < kEntities.size()) spelling += kEntities.at(index);
    return index < kEntities.size();
  });
  return out.with_markup(true);
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t kCharacters = 60;
  const std::size_t size = offset_of_character(text, kCharacters);
  return std::string(text.substr(0, size)) + (size < text.size() ? "..." : "");
}

}  // namespace headrace::text::jinja
