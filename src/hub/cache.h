// One repository's place in the cache:
//
//   models--ORG--NAME/blobs/ETAG               content
//                    /snapshots/COMMIT/PATH    a relative link to a blob
//                    /refs/REVISION            a commit
//                    /headrace/mtp.safetensors the draft head, if it was cut out of the shards
//   .locks/models--ORG--NAME/ETAG.lock         held while a blob is written
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::hub {

class Cache {
 public:
  explicit Cache(std::string_view repository);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blob(std::string_view etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path lock_file(const std::string& etag) const;
  std::filesystem::path snapshot(std::string_view commit) const;
  std::filesystem::path head_file() const { return folder_ / "headrace" / "mtp.safetensors"; }

  // Those that have a snapshot: the main branch's, then the rest from the newest.
  std::vector<std::string> commits() const;

  // Whether a ref other than the main branch's leads to the commit.
  bool is_on_other_branch(std::string_view commit) const;

  void link(std::string_view commit, std::string_view path, std::string_view etag) const;

  std::optional<std::string> read_ref(std::string_view revision) const;
  void write_ref(std::string_view revision, std::string_view commit) const;

 private:
  std::filesystem::path folder_;
};

// The files below a folder, relative to it. A link to nothing does not count.
std::vector<std::string> list_below(const std::filesystem::path& root);

[[noreturn]] void fail_in_cache(const std::filesystem::filesystem_error& error);

}  // namespace headrace::hub
