#include "hub/cache.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "hub/ascii.h"
#include "hub/names.h"
#include "hub/settings.h"

namespace headrace::hub {

namespace fs = std::filesystem;

Cache::Cache(std::string_view repository) {
  const std::size_t slash = repository.find('/');
  folder_ = cache_folder() / fmt::format("models--{}--{}", repository.substr(0, slash),
                                         repository.substr(slash + 1));
}

fs::path Cache::lock_file(const std::string& etag) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / (etag + ".lock");
}

fs::path Cache::snapshot(std::string_view commit) const { return folder_ / "snapshots" / commit; }

std::vector<std::string> Cache::commits() const {
  std::vector<std::string> commits;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "snapshots", ignored)) {
    if (is_commit(entry.path().filename().string())) commits.push_back(entry.path().filename());
  }
  const std::optional<std::string> current = read_ref(kMainBranch);
  std::ranges::sort(commits, std::greater(), [&](const std::string& commit) {
    return std::pair(commit == current, fs::last_write_time(snapshot(commit), ignored));
  });
  return commits;
}

bool Cache::is_on_other_branch(std::string_view commit) const {
  return std::ranges::any_of(list_below(folder_ / "refs"), [&](const std::string& revision) {
    return revision != kMainBranch && read_ref(revision) == commit;
  });
}

std::vector<std::string> list_below(const fs::path& root) {
  std::vector<std::string> paths;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root, ignored)) {
    if (entry.is_regular_file(ignored)) paths.push_back(entry.path().lexically_relative(root));
  }
  return paths;
}

void Cache::link(std::string_view commit, std::string_view path, std::string_view etag) const {
  const fs::path file = snapshot(commit) / path;
  std::error_code error;
  if (fs::equivalent(file, blob(etag), error)) return;
  fs::create_directories(file.parent_path());
  fs::remove(file);
  fs::create_symlink(blob(etag).lexically_relative(file.parent_path()), file, error);
  // Some file systems have no links.
  if (error && !fs::exists(file)) fs::rename(blob(etag), file);
}

std::optional<std::string> Cache::read_ref(std::string_view revision) const {
  if (is_commit(revision)) return std::string(revision);
  const fs::path file = folder_ / "refs" / revision;
  if (!fs::is_regular_file(file)) return std::nullopt;
  std::string commit(trim(read_text_file(file)));
  if (!is_commit(commit)) return std::nullopt;
  return commit;
}

void Cache::write_ref(std::string_view revision, std::string_view commit) const {
  if (read_ref(revision) == commit) return;
  const fs::path file = folder_ / "refs" / revision;
  fs::create_directories(file.parent_path());
  // Renamed into place, so that a reader never sees half of it.
  const fs::path draft = folder_ / fmt::format("ref.{}.incomplete", getpid());
  if (!(std::ofstream(draft) << commit << std::flush)) fail("{}: cannot write", draft.string());
  fs::rename(draft, file);
}

void fail_in_cache(const fs::filesystem_error& error) {
  fail("{}: cannot use the hub's cache: {}", error.path1().string(), error.code().message());
}

}  // namespace headrace::hub
