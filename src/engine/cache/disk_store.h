// The prefix cache's files. Any of them may vanish at any time: to the cap, to another server on
// the same folder, or to the user.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/memory.h"
#include "engine/cache/key.h"

namespace headrace::engine {

// What a file says of itself.
struct DiskEntry {
  Holding holding = Holding::page;
  Key parent{};
  int page = 0;               // How many pages come before its tokens.
  std::vector<Token> tokens;  // From 1 to a page's worth.
  bool drafted = false;       // The page holds the draft head's keys and values too.

  Key key() const { return key_of(holding, parent, tokens); }
};

struct DiskNews {
  std::vector<DiskEntry> found;  // Files that this store did not write, in any order.
  std::vector<Key> lost;         // Found or written, but now gone; or never written after all.
};

// One thread uses a store. The store writes, scans and evicts on a thread of its own.
class DiskStore {
 public:
  struct Settings {
    std::filesystem::path folder;
    std::optional<std::uint64_t> cap;  // In bytes, for every model in the folder together.
    std::string fingerprint;           // Files made under another one are never offered.
    std::string model_name;
    std::uint64_t page_bytes = 0;
    std::uint64_t state_bytes = 0;
  };

  // Never fails: a folder that cannot be written is only read, and one that cannot be read or is
  // not private gives null, each with a warning. The first news holds what the folder had at this
  // time.
  static std::unique_ptr<DiskStore> open(const Settings& settings);

  // Drops the writes that have not begun.
  virtual ~DiskStore() = default;

  virtual std::uint64_t cap() const = 0;

  // These queue their work, which is done in order. Until it is written, an entry is read from its
  // payload, which must not change. Writing returns false while the disk is known to take nothing.
  virtual bool write(DiskEntry entry, std::shared_ptr<const Pages> payload) = 0;
  virtual void remove(const Key& key) = 0;
  // Marks entries as just used. Of those and the writes that follow, the cap takes the last first,
  // so touch a request's path before its writes, even if it has no files yet.
  virtual void touch(std::vector<Key> keys) = 0;
  virtual void prefetch(std::vector<Key> keys) = 0;

  virtual std::uint64_t queued_bytes() const = 0;
  // Waits until no more than `bytes` are queued. Returns false if that takes longer than `seconds`.
  // With 0 bytes it waits for all queued work.
  virtual bool drain(std::uint64_t bytes, double seconds) = 0;

  // Returns false for a file that is missing or damaged, with one line in the log; then the store
  // forgets it, and does not report it as lost.
  virtual bool read(const Key& key, std::span<std::byte> into) = 0;

  // Cheap when there is none. No key is both found and lost.
  virtual DiskNews take_news() = 0;
};

}  // namespace headrace::engine
