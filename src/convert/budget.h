// Chooses each module's format.
#pragma once

#include <cstdint>

#include "convert/layout.h"

namespace headrace::convert {

// `bits` is the average that is aimed at, which sets how low any one module may go.
std::uint64_t least_bytes(const Layout& layout, double bits);

// Fits the layout, with its kept tensors, into `budget` bytes, or else makes it least_bytes.
// Returns the bytes that it takes.
std::uint64_t choose_formats(Layout& layout, double bits, std::uint64_t budget,
                             const Quantiser& quantiser);

}  // namespace headrace::convert
