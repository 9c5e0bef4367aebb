// Code points of UTF-8 text, classified as Python does.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace headrace::text::jinja {

struct Character {
  char32_t code;
  std::size_t size;
};

// Of text that is not empty. Malformed bytes read as U+FFFD.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

// These may write several characters for one.
void append_lower(std::string& out, char32_t code);
void append_upper(std::string& out, char32_t code);
void append_title(std::string& out, char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_cased(char32_t code);
bool is_case_ignorable(char32_t code);

}  // namespace headrace::text::jinja
