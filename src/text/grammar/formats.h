#pragma once

#include <string_view>

#include "text/grammar/dfa.h"

namespace headrace::text::grammar {

// Strings that are valid in a JSON Schema `format`: its usual spellings, not its rarest. Null for
// a format that has no automaton here.
Language format_language(std::string_view format);

}  // namespace headrace::text::grammar
