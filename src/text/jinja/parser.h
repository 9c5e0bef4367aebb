#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace headrace::text::jinja {

Program parse(std::string_view source);

}  // namespace headrace::text::jinja
