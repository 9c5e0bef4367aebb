// GGUF's tensor types, by number.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "quant/codec.h"

namespace headrace::checkpoint {

// "Q4_K (type 12)", or "type 97" for a number with no known name.
std::string gguf_type_name(std::uint32_t id);

std::optional<quant::Codec> gguf_codec(std::uint32_t id);

// The names of the types that have a codec, for messages.
std::string supported_gguf_types();

}  // namespace headrace::checkpoint
