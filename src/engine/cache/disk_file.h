// One entry's file. docs/disk-cache.md gives the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/error.h"
#include "engine/cache/disk_folder.h"
#include "engine/cache/disk_store.h"

namespace headrace::engine {

inline constexpr std::uint32_t kDiskFormat = 1;

// Its message completes "the file ...".
class BadFile : public Error {
 public:
  enum class Kind : std::uint8_t {
    absent,   // It may be fine later.
    damaged,  // It never will be.
    newer,    // Another version of the program can read it.
  };

  BadFile(Kind fault, const std::string& message) : Error(message), kind(fault) {}

  Kind kind;
};

struct FileHeader {
  DiskEntry entry;
  std::string model_name;
};

FileName name_of(const DiskEntry& entry);
// What the file takes of the disk.
std::uint64_t file_bytes(std::uint64_t payload_bytes);

// Neither writing nor reading a payload leaves it in the system's page cache.
void write_file(const ModelFolder& folder, const Digest& model, const FileHeader& header,
                std::span<const std::byte> payload, Stamp stamp);

// These throw a BadFile.
FileHeader read_header(const ModelFolder& folder, const Digest& model, const FileName& name);
FileHeader read_file(const ModelFolder& folder, const Digest& model, const FileName& name,
                     std::span<std::byte> payload);

// Starts the disk on it, and does not wait.
void read_ahead(const ModelFolder& folder, const FileName& name);

}  // namespace headrace::engine
