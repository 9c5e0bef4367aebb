// What the files of every model under a root take, and which go first. It holds nothing that a
// listing does not give, so servers that share a root need no lock and no common file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "engine/cache/disk_folder.h"

namespace headrace::engine {

inline constexpr std::size_t kMaxDiskFiles = 65536;

class DiskLedger {
 public:
  // Among the files of the ledger's own model.
  struct Changes {
    std::vector<FileName> came;
    std::vector<FileName> went;
  };

  explicit DiskLedger(const Digest& own) : own_(own) {}

  // Lists the folders that have changed. To be `thorough` is to look at every file again, as others
  // may have used it.
  Changes refresh(const std::optional<RootFolder>& root, bool thorough);

  std::uint64_t bytes() const { return bytes_; }
  // Whether so many more bytes and files would pass `limit` or kMaxDiskFiles.
  bool over(std::uint64_t limit, std::uint64_t more_bytes = 0, std::size_t more_files = 0) const;
  // Deletes the least recently used files that have no children, until a little is left to spare.
  // Nothing that outranks a `newcomer` goes for its sake.
  Changes evict(const RootFolder& root, std::uint64_t limit,
                const std::optional<FileName>& newcomer = std::nullopt);

  // These are about the own model's files.
  std::optional<Stamp> stamp_of(const Key& key) const;
  void record(const FileName& name, FileUse use);
  void set_stamp(const FileName& name, Stamp stamp);
  // If the file is still there, it comes again.
  void forget(const FileName& name);

 private:
  struct Folder {
    std::map<FileName, FileUse> files;
    std::optional<Stamp> listed;  // Its time of change, if the listing is sure to be of that time.
  };

  Changes reconcile(Folder& folder, const std::optional<ModelFolder>& found, bool thorough);
  void put(Folder& folder, const FileName& name, FileUse use);
  void erase(Folder& folder, const FileName& name);

  Digest own_;
  std::map<Digest, Folder> folders_;
  std::uint64_t bytes_ = 0;
  std::size_t files_ = 0;
};

}  // namespace headrace::engine
