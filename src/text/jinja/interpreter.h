#pragma once

#include <vector>

#include "text/jinja/syntax.h"

namespace headrace::text::jinja {

// `globals` has a value for each of the program's variables, Omitted for one that is not set.
Text interpret(const Program& program, std::vector<Value> globals);

}  // namespace headrace::text::jinja
