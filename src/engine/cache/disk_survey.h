// Listing and clearing a cache folder from outside. Servers may be using it meanwhile.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace headrace::engine {

// The files that were made under one fingerprint.
struct CachedModel {
  std::string id;
  std::string name;  // Empty if no file says.
  std::uint64_t bytes = 0;
  std::uint64_t tokens = 0;  // In its pages.
  int pages = 0;
  int states = 0;
  int unusable = 0;            // Files that have a damaged header or a newer format.
  std::int64_t last_used = 0;  // Seconds since 1970.
};

// The most recently used comes first. A folder that is not there holds none. These throw an Error.
std::vector<CachedModel> survey_cache(const std::filesystem::path& folder);
void clear_cache(const std::filesystem::path& folder, const CachedModel& model);

}  // namespace headrace::engine
