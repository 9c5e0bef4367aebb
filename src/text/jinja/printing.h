// Values as Python prints them.
#pragma once

#include "text/jinja/value.h"

namespace headrace::text::jinja {

// str(value). Throws an Error for what Python would print with a memory address.
Text to_text(const Value& value);

// repr(value).
Text to_repr(const Value& value);

}  // namespace headrace::text::jinja
