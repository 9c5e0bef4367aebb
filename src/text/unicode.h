// What the tokenizer needs from the Unicode tables.
#pragma once

#include <string>
#include <string_view>

namespace headrace::text {

// Normalisation form C of valid UTF-8, in time n log n however many marks follow a letter.
std::string to_nfc(std::string_view text);

bool is_white_space(char32_t code_point);

// What \w matches: a letter, a mark, a digit or a connector such as the underscore.
bool is_word_character(char32_t code_point);

}  // namespace headrace::text
