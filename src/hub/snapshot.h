// A repository's files at one commit, read in pieces: from the cache where it has the file, and
// else from the hub by range.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "hub/cache.h"
#include "hub/names.h"
#include "hub/remote.h"
#include "hub/selection.h"

namespace headrace::hub {

class Snapshot {
 public:
  // The newest commit on the hub. Throws Unavailable if that cannot be asked.
  explicit Snapshot(const ModelName& name);
  // As much as the cache has of a commit. It makes no request.
  Snapshot(const ModelName& name, std::string commit);

  const ModelName& name() const { return name_; }
  const std::string& commit() const { return commit_; }
  const Paths& paths() const { return paths_; }
  std::filesystem::path folder() const { return cache_.snapshot(commit_); }
  std::string label(std::string_view path) const;

  // The etag is empty without the hub.
  const RemoteFile& describe(const std::string& path);

  // The range must lie within the file.
  void read(const std::string& path, ByteRange range,
            const std::function<void(std::string_view piece)>& receiver);
  std::string read(const std::string& path, ByteRange range);

  // Puts the files and the config in the cache, where other clients can list and delete them too.
  void keep(Paths files);

 private:
  ModelName name_;
  Cache cache_;
  std::optional<Remote> remote_;
  std::string commit_;
  Paths paths_;
  std::map<std::string, RemoteFile> described_;
};

}  // namespace headrace::hub
