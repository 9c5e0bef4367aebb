// The flags of the prefix cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "chat/options.h"
#include "cli/flags.h"

namespace headrace::cli {

// Throws an Error if the user has no cache folder.
std::filesystem::path default_cache_folder();

// Bytes, from "8GiB", "1.5G" or "500MB". As in llama-server, a bare number is MiB, and -1 is no
// limit. Throws an Error that names the flag.
std::uint64_t parse_size(std::string_view flag, const std::string& text);

void add_cache_folder(Flags& flags, std::filesystem::path& folder);

// Whether there is a disk tier when no flag speaks of one.
enum class DiskTier : std::uint8_t { by_default, if_asked };

void add_cache(Flags& flags, chat::ModelOptions& options, DiskTier disk);

}  // namespace headrace::cli
