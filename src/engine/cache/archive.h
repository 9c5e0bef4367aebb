#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "engine/cache/disk_store.h"
#include "engine/cache/host_memory.h"
#include "engine/cache/prefix_tree.h"

namespace headrace::engine {

// A snapshot, by where it is in the tree.
struct Place {
  Block* block;
  int offset;

  int position() const { return block->start() + offset; }
  Snapshot& snapshot() const { return block->snapshots.at(offset); }
};

// The disk tier: decides what is written and when, and keeps the tree true to the files. With no
// store it does nothing.
class Archive {
 public:
  // At most about `queue_bytes` wait to be written. What would exceed that is not written.
  Archive(std::unique_ptr<DiskStore> store, PrefixTree& tree, const HostMemory& memory,
          std::uint64_t queue_bytes);

  bool exists() const { return store_ != nullptr; }

  // It may prune any block that is not held.
  void read_news();

  // Null if the file is missing or damaged, and then the tree forgets the file.
  Bytes read_page(Block& block);
  Bytes read_state(const Place& place);
  // Files tend to be damaged together, and only the first is found out. So after a failed read,
  // whatever has to be computed again should be written again.
  bool doubts_files() const { return read_failed_; }
  void prefetch(std::span<Block* const> blocks);
  // Marks the pages as used, with the states in or beside them that were used `now`.
  void touch(std::span<Block* const> path, std::uint64_t now);

  // A full page, which is written when there is time.
  void page_done(const Block& block);
  bool has_chores() const { return !unwritten_.empty(); }
  // Hands one such page to the store. With `wait`, it may wait a few milliseconds for room.
  void tend(bool wait);

  // Each of these writes its subject if that is worth the disk's wear.
  void state_made(const Place& place);
  void state_leaving(const Place& place);
  void stream_ended(Block& last);
  void page_leaving(Block& block);

  // Writes these snapshots and their pages, in order, as far as the cap and the time allow.
  void save(std::span<const Place> places);

 private:
  bool has_room() const { return store_ && store_->queued_bytes() <= queue_bytes_; }
  bool pays(const Place& place, std::uint64_t bytes_per_token) const;
  void write_page(Block& block);
  void write_state(const Place& place);
  bool attach(const DiskEntry& entry);
  void forget(std::span<const Key> lost);

  std::unique_ptr<DiskStore> store_;
  PrefixTree& tree_;
  const HostMemory& memory_;
  std::uint64_t queue_bytes_;
  bool read_failed_ = false;
  std::deque<Key> unwritten_;
  std::vector<DiskEntry> orphans_;  // Files whose parents are not known.
};

}  // namespace headrace::engine
