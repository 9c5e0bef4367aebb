// Pieces of JSON that grammars and the parser of tool calls must agree on.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/json.h"

namespace headrace::text {

// Escapes only what JSON requires, a byte at a time, so `text` may be any piece of a string.
void append_json_escaped(std::string_view text, std::string& out);

// With its quotes.
std::string json_string(std::string_view text);

// Whether a `$ref` is a JSON pointer into its own document, such as #/$defs/Name.
bool is_local_reference(std::string_view reference);

// What a local reference points at, or null. Adds the cost of the search to `steps`.
const Json* follow_reference(const Json& root, std::string_view reference, std::size_t& steps);

}  // namespace headrace::text
