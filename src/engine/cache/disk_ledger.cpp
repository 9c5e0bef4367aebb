#include "engine/cache/disk_ledger.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <queue>
#include <utility>

namespace headrace::engine {
namespace {

// Two changes this close together may leave a folder with the same time.
constexpr Stamp kTimeGrain = 2 * kStampsInSecond;
// An eviction looks at every file, so it frees this share of the limit more than it must.
constexpr int kSpareShare = 32;

struct Leaf {
  Stamp stamp;
  Digest model;
  FileName name;

  auto operator<=>(const Leaf&) const = default;
};

}  // namespace

DiskLedger::Changes DiskLedger::refresh(const std::optional<RootFolder>& root, bool thorough) {
  if (root) {
    for (const Digest& model : root->models()) folders_.try_emplace(model);
  }
  // The own folder comes last, so that a failure loses none of its changes.
  for (auto at = folders_.begin(); at != folders_.end();) {
    auto& [model, folder] = *at;
    if (model != own_) reconcile(folder, root ? root->open_model(model) : std::nullopt, thorough);
    at = folder.files.empty() ? folders_.erase(at) : std::next(at);
  }
  return reconcile(folders_[own_], root ? root->open_model(own_) : std::nullopt, thorough);
}

DiskLedger::Changes DiskLedger::reconcile(Folder& folder, const std::optional<ModelFolder>& found,
                                          bool thorough) {
  std::vector<FileName> names;
  if (found) {
    const Stamp changed = found->changed();
    if (!thorough && folder.listed == changed) return {};
    const bool settled = std::abs(stamp_now() - changed) > kTimeGrain;
    names = found->list();
    folder.listed = settled ? std::optional(changed) : std::nullopt;
  }
  Changes changes;
  std::vector<FileName> present;
  for (const FileName& name : names) {
    const bool known = folder.files.contains(name);
    if (thorough || !known) {
      const std::optional<FileUse> use = found->use_of(name);
      if (!use) continue;
      put(folder, name, *use);
    }
    present.push_back(name);
    if (!known) changes.came.push_back(name);
  }
  std::ranges::sort(present);
  for (const auto& [name, use] : folder.files) {
    if (!std::ranges::binary_search(present, name)) changes.went.push_back(name);
  }
  for (const FileName& name : changes.went) erase(folder, name);
  return changes;
}

bool DiskLedger::over(std::uint64_t limit, std::uint64_t more_bytes, std::size_t more_files) const {
  return bytes_ + more_bytes > limit || files_ + more_files > kMaxDiskFiles;
}

DiskLedger::Changes DiskLedger::evict(const RootFolder& root, std::uint64_t limit,
                                      const std::optional<FileName>& newcomer) {
  std::map<std::pair<Digest, Key>, int> children;
  for (const auto& [model, folder] : folders_) {
    for (const auto& [name, use] : folder.files) ++children[{model, name.parent}];
  }
  std::priority_queue<Leaf, std::vector<Leaf>, std::greater<>> leaves;
  const Stamp future = stamp_now() + kTimeGrain;
  const auto offer = [&](const Digest& model, const FileName& name, const FileUse& use) {
    // A time that a wrong clock gave would keep the file for ever.
    leaves.push({use.stamp > future ? 0 : use.stamp, model, name});
  };
  for (const auto& [model, folder] : folders_) {
    for (const auto& [name, use] : folder.files) {
      if (!children.contains({model, name.key})) offer(model, name, use);
    }
  }

  Changes changes;
  while (!leaves.empty() && over(limit, limit / kSpareShare, kMaxDiskFiles / kSpareShare)) {
    const auto [stamp, model, name] = leaves.top();
    leaves.pop();
    const std::optional<ModelFolder> found = root.open_model(model);
    if (found && !found->remove(name)) continue;
    Folder& folder = folders_[model];
    erase(folder, name);
    if (model == own_) changes.went.push_back(name);
    if (model == own_ && name == newcomer && !over(limit)) break;
    if (model != own_ && folder.files.empty()) root.remove_if_empty(model);
    if (--children[{model, name.parent}] > 0) continue;
    const auto parent = folder.files.lower_bound({.key = name.parent});
    if (parent != folder.files.end() && parent->first.key == name.parent) {
      offer(model, parent->first, parent->second);
    }
  }
  return changes;
}

std::optional<Stamp> DiskLedger::stamp_of(const Key& key) const {
  const auto folder = folders_.find(own_);
  if (folder == folders_.end()) return std::nullopt;
  const auto file = folder->second.files.lower_bound({.key = key});
  if (file == folder->second.files.end() || file->first.key != key) return std::nullopt;
  return file->second.stamp;
}

void DiskLedger::record(const FileName& name, FileUse use) { put(folders_[own_], name, use); }

void DiskLedger::set_stamp(const FileName& name, Stamp stamp) {
  auto& files = folders_[own_].files;
  if (const auto file = files.find(name); file != files.end()) file->second.stamp = stamp;
}

void DiskLedger::forget(const FileName& name) { erase(folders_[own_], name); }

void DiskLedger::put(Folder& folder, const FileName& name, FileUse use) {
  const auto [file, added] = folder.files.try_emplace(name);
  bytes_ += use.bytes - std::exchange(file->second, use).bytes;
  files_ += added ? 1 : 0;
}

void DiskLedger::erase(Folder& folder, const FileName& name) {
  const auto file = folder.files.find(name);
  if (file == folder.files.end()) return;
  bytes_ -= file->second.bytes;
  --files_;
  folder.files.erase(file);
  folder.listed.reset();
}

}  // namespace headrace::engine
