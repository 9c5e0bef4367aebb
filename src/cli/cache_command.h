// `headrace cache`: lists and clears the disk cache.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/flags.h"

namespace headrace::cli {

struct CacheCommandOptions {
  bool clear = false;
  std::optional<std::string> model;  // A name or the start of an id, as the list shows them.
  std::filesystem::path folder;      // Empty: the default one.
  bool json = false;
};

Flags cache_command_flags(CacheCommandOptions& options);
int run_cache(const CacheCommandOptions& options);

}  // namespace headrace::cli
