#pragma once

#include <cstdint>

namespace headrace {

using Token = std::int32_t;

}  // namespace headrace
