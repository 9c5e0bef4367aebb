// The regular expressions that ECMAScript and Python share.
#pragma once

#include <cstdint>
#include <string_view>

#include "text/grammar/dfa.h"

namespace headrace::text::grammar {

// The two disagree on \d, \w, \s, the dot and $, and a client may validate with either.
enum class Matched : std::uint8_t { by_both, by_either };

// The texts that `regex` matches from end to end. Throws an Error that gives the reason alone.
Language whole_matches(std::string_view regex, Budget& budget);

// The texts in which it matches somewhere, as JSON Schema's `pattern` has it.
Language texts_containing(std::string_view regex, Matched matched, Budget& budget);

// whole_matches for a regex of our own.
Language built_in(std::string_view regex);

}  // namespace headrace::text::grammar
