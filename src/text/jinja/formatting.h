#pragma once

#include "text/jinja/builtins.h"

namespace headrace::text::jinja {

// `pattern % values`, with the conversions s, r, d, i, x, e, f and g.
Text format_percent(const Text& pattern, const Value& values);

// `pattern.format(...)`, with fields by position or name, !r, and the same conversions.
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace headrace::text::jinja
