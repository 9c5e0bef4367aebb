// Lends streams their KV pages, starts them from what earlier ones computed, and keeps what they
// compute. A stream writes only to pages of its own: it shares full ones, and copies a last part.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "engine/cache/archive.h"
#include "engine/cache/residence.h"
#include "engine/limits.h"
#include "engine/stream.h"

namespace headrace::engine {

class PrefixCache {
 public:
  PrefixCache(backend::Backend& backend, const Limits& limits, std::unique_ptr<DiskStore> disk);
  PrefixCache(const PrefixCache&) = delete;
  PrefixCache& operator=(const PrefixCache&) = delete;

  // Settles how much of the job the cache may have to do with.
  void enrol(Job& job) const;
  // Valid until the cache is next used.
  Match find(const Job& job);

  // Pages that no stream uses, and how many of them a start from the match would take.
  int spare_pages() const { return pool_.free() + pool_.idle(); }
  int pages_needed(const Job& job, const Match& match) const;

  // Gives the stream pages for its job. It must then be restored.
  void start(Stream& stream, Match match);
  enum class Restored : std::uint8_t { partly, wholly, failed };
  // Does a slice of the work. After a failure the stream must be released, and the cache has
  // forgotten what failed.
  Restored restore(Stream& stream);

  // Returns whether it now has pages for that many tokens.
  bool take_pages(Stream& stream, int tokens);
  // Gives back those beyond its job's length.
  void return_pages(Stream& stream);

  // If the leader has yet to read a good part of the job's tokens, it will save its state after
  // them. Returns how many they are, or 0.
  int promise(Stream& leader, const Job& job, const Match& match) const;

  // Room for the state after that many tokens, if the stream should save it.
  Bytes room_for_snapshot(const Stream& stream, int tokens) const;
  // Its state as it is now, or null if that would save too little.
  Bytes snapshot(const Stream& stream);
  void keep(Stream& stream, int tokens, Bytes state);
  // After a step: shares the pages that it has filled, and meets the budget.
  void note_progress(Stream& stream);
  void note_reply(Stream& stream);
  // Keeps its state too, if that is `intact`.
  void release(Stream& stream, bool intact);

  // Work for the disk that no request waits for.
  bool has_chores() const { return archive_.has_chores(); }
  void tend(bool idle) { archive_.tend(idle); }
  // Writes what is only in memory to the disk. No stream may be running.
  void save();

 private:
  std::optional<int> take_page(const Stream& stream);
  void refresh(const Stream& stream, const Match& match);
  bool restore_state(Stream& stream, Lease::Restoration& work);
  bool restore_page(Stream& stream, Block& block, int tokens);
  void end_restoration(Lease& lease);
  void share_full_pages(Stream& stream);
  Block& share_page(Stream& stream, int end);
  void add_snapshot(Stream& stream, int tokens, Bytes state, bool likely);

  backend::Backend& backend_;
  backend::Traits traits_;
  HostMemory memory_;
  PagePool pool_;
  std::vector<bool> holds_uncached_;  // For each page.
  PrefixTree tree_;
  Archive archive_;
  Residence residence_;
  bool enabled_;
  int least_gap_;
};

}  // namespace headrace::engine
