#include "engine/cache/archive.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "base/log.h"
#include "engine/clock.h"

namespace headrace::engine {
namespace {

// A write must save the reading of one token for this many bytes. A state is far larger than a
// turn's keys and values, so writing every one would wear a disk out.
constexpr std::uint64_t kLikelyBytesPerToken = 128 << 10;
constexpr std::uint64_t kOtherBytesPerToken = 16 << 10;

constexpr double kTendingSeconds = 0.005;
constexpr double kSavingSeconds = 20;

// The tokens that its file must cover for the files after it to be of use.
int needed_on_disk(const Block& block) {
  if (!block.children.empty()) return backend::kPageTokens;
  int needed = 0;
  for (const auto& [offset, snapshot] : block.snapshots) needed = snapshot.file ? offset : needed;
  return needed;
}

}  // namespace

Archive::Archive(std::unique_ptr<DiskStore> store, PrefixTree& tree, const HostMemory& memory,
                 std::uint64_t queue_bytes)
    : store_(std::move(store)), tree_(tree), memory_(memory), queue_bytes_(queue_bytes) {
  read_news();
}

void Archive::read_news() {
  if (!store_) return;
  DiskNews news = store_->take_news();
  if (!news.found.empty()) {
    std::ranges::move(std::exchange(orphans_, {}), std::back_inserter(news.found));
    std::ranges::sort(news.found, {}, &DiskEntry::page);
    for (DiskEntry& entry : news.found) {
      if (!attach(entry)) orphans_.push_back(std::move(entry));
    }
  }
  if (!news.lost.empty()) {
    std::ranges::sort(news.lost);
    forget(news.lost);
  }
}

bool Archive::attach(const DiskEntry& entry) {
  Block* parent = entry.page == 0 ? &tree_.root(entry.parent) : tree_.find(entry.parent);
  if (parent == nullptr || parent->index + 1 != entry.page) return false;
  Block& block = tree_.child(*parent, entry.tokens);
  const int count = static_cast<int>(entry.tokens.size());
  if (entry.holding == Holding::state) {
    block.snapshots[count].file = entry.key();
  } else if (count > block.stored) {
    block.file = entry.key();
    block.stored = count;
    if (block.loaded == 0) block.drafted = entry.drafted;
  }
  return true;
}

void Archive::forget(std::span<const Key> lost) {
  const auto is_lost = [&](const Key& key) { return std::ranges::binary_search(lost, key); };
  std::erase_if(orphans_, [&](const DiskEntry& entry) { return is_lost(entry.key()); });
  std::vector<Block*> leaves;
  for (Block& block : tree_.blocks()) {
    if (block.stored > 0 && is_lost(block.file)) block.stored = 0;
    for (auto& [offset, snapshot] : block.snapshots) {
      if (snapshot.file && is_lost(*snapshot.file)) snapshot.file.reset();
    }
    std::erase_if(block.snapshots, [](auto& one) { return !one.second.state && !one.second.file; });
    if (block.children.empty()) leaves.push_back(&block);
  }
  for (Block* leaf : leaves) tree_.prune(*leaf);
}

Bytes Archive::read_page(Block& block) {
  Bytes bytes = memory_.allocate(memory_.page_bytes());
  if (store_->read(block.file, span_of(*bytes))) return bytes;
  read_failed_ = true;
  block.stored = 0;
  return nullptr;
}

Bytes Archive::read_state(const Place& place) {
  const std::optional<Key> file = place.snapshot().file;
  Bytes bytes = memory_.allocate(memory_.state_bytes());
  if (file && store_->read(*file, span_of(*bytes))) return bytes;
  read_failed_ = true;
  place.block->snapshots.erase(place.offset);
  return nullptr;
}

void Archive::prefetch(std::span<Block* const> blocks) {
  std::vector<Key> files;
  for (const Block* block : blocks) {
    if (block->loaded < block->stored) files.push_back(block->file);
  }
  if (!files.empty()) store_->prefetch(std::move(files));
}

void Archive::page_done(const Block& block) {
  if (store_ && block.stored < block.loaded) unwritten_.push_back(block.key);
}

void Archive::tend(bool wait) {
  if (unwritten_.empty()) return;
  // The other half of the queue is for what would otherwise be lost.
  const std::uint64_t most = queue_bytes_ / 2;
  if (store_->queued_bytes() > most && !(wait && store_->drain(most, kTendingSeconds))) return;
  if (Block* block = tree_.find(unwritten_.front())) write_page(*block);
  unwritten_.pop_front();
}

void Archive::write_page(Block& block) {
  if (block.stored >= block.loaded) return;
  DiskEntry entry{.holding = Holding::page,
                  .parent = block.parent->key,
                  .page = block.index,
                  .tokens = {block.tokens.begin(), block.tokens.begin() + block.loaded},
                  .drafted = block.drafted};
  const Key file = entry.key();
  if (!store_->write(std::move(entry), block.page ? memory_.copy_of_page(*block.page) : block.copy))
    return;
  if (block.stored > 0) store_->remove(block.file);
  block.file = file;
  block.stored = block.loaded;
}

void Archive::write_state(const Place& place) {
  Snapshot& snapshot = place.snapshot();
  if (snapshot.file || !tree_.recurrent()) return;
  const Block& block = *place.block;
  DiskEntry entry{.holding = Holding::state,
                  .parent = block.parent->key,
                  .page = block.index,
                  .tokens = {block.tokens.begin(), block.tokens.begin() + place.offset}};
  const Key file = entry.key();
  if (store_->write(std::move(entry), snapshot.state)) snapshot.file = file;
}

bool Archive::pays(const Place& place, std::uint64_t bytes_per_token) const {
  const int previous = previous_snapshot(*place.block, place.offset,
                                         [](const Snapshot& one) { return one.file.has_value(); });
  return (place.position() - previous) * bytes_per_token >= memory_.state_bytes();
}

void Archive::state_made(const Place& place) {
  if (!has_room() || !tree_.recurrent()) return;
  if (pays(place, place.snapshot().likely ? kLikelyBytesPerToken : kOtherBytesPerToken)) {
    write_state(place);
  }
}

void Archive::state_leaving(const Place& place) {
  if (!has_room() || !tree_.recurrent()) return;
  if (place.snapshot().likely || pays(place, kLikelyBytesPerToken)) write_state(place);
}

void Archive::stream_ended(Block& last) {
  if (!store_ || last.parent == nullptr) return;
  const bool wanted = tree_.recurrent() ? needed_on_disk(last) > last.stored
                                        : (last.loaded - last.stored) * kLikelyBytesPerToken >=
                                              memory_.page_bytes();
  if (wanted && has_room()) write_page(last);
  touch(path_to(last), last.used);
}

// In order of position, so that a path larger than the cap keeps its start. States that the request
// had no use for are left to age, or a long conversation's old ones would crowd out its end.
void Archive::touch(std::span<Block* const> path, std::uint64_t now) {
  if (!store_) return;
  std::vector<Key> files;
  for (const Block* block : path) {
    if (block->stored > 0) files.push_back(block->file);
    for (const Block* sibling : block->parent->children) {
      for (const auto& [offset, snapshot] : sibling->snapshots) {
        if (snapshot.file && snapshot.used == now) files.push_back(*snapshot.file);
      }
    }
  }
  store_->touch(std::move(files));
}

void Archive::page_leaving(Block& block) {
  if (has_room() && (!tree_.recurrent() || needed_on_disk(block) > block.stored)) write_page(block);
}

void Archive::save(std::span<const Place> places) {
  if (!store_) return;
  read_news();
  const double deadline = steady_seconds() + kSavingSeconds;
  const auto drain = [&](std::uint64_t bytes) {
    return store_->drain(bytes, std::max(0.0, deadline - steady_seconds()));
  };
  std::set<const Block*> seen;
  std::vector<Key> files;
  std::uint64_t bytes = 0;
  for (const Place& place : places) {
    std::vector<Block*> blocks;
    for (Block* block = place.block; block->parent != nullptr && !seen.contains(block);
         block = block->parent) {
      blocks.push_back(block);
    }
    // Past the cap, these would push out the files that matter more.
    const std::uint64_t more = blocks.size() * memory_.page_bytes() + memory_.state_bytes();
    if (bytes + more > store_->cap()) continue;
    bytes += more;
    for (auto block = blocks.rbegin(); block != blocks.rend() && drain(queue_bytes_); ++block) {
      seen.insert(*block);
      write_page(**block);
      if ((*block)->stored > 0) files.push_back((*block)->file);
    }
    if (!drain(queue_bytes_)) break;
    write_state(place);
    if (const std::optional<Key>& file = place.snapshot().file) files.push_back(*file);
  }
  store_->touch(std::move(files));
  if (!drain(0)) log::warn("the disk is too slow: only a part of the prefix cache was saved");
}

}  // namespace headrace::engine
