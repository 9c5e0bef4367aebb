#pragma once

#include <string_view>

#include "backend/kv_type.h"
#include "cli/flags.h"

namespace headrace::cli {

// Throws an Error that names `flag`. For one of llama-server's other types it offers the nearest.
backend::KvType parse_kv_type(std::string_view flag, std::string_view name);

// -ctk and -ctv, in a group of their own.
void add_kv_types(Flags& flags, backend::KvTypes& types);

}  // namespace headrace::cli
