// One repository on the hub: its protocol, its refusals and when to try again.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "hub/http.h"

namespace headrace::hub {

// The hub gave no verdict, so what is in the cache may stand in for it.
class Unavailable : public Error {
 public:
  using Error::Error;
};

struct RemoteFile {
  std::string path;
  std::string etag;  // SHA-256 of the content, or git's SHA-1 of it, in hex.
  std::uint64_t size = 0;
};

struct ByteRange {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - begin; }
};

class Remote {
 public:
  // Takes the bytes that belong at `offset`, which is where the last piece ended, or else zero.
  using Receiver = std::function<void(std::uint64_t offset, std::string_view piece)>;

  // Pins the revision to a commit, so that a push cannot mix two versions. Throws Unavailable
  // if HF_HUB_OFFLINE is set.
  Remote(std::string repository, std::string_view revision);

  const std::string& commit() const { return commit_; }
  std::vector<std::string> list();
  RemoteFile describe(const std::string& path);

  // Delivers the file from `offset` to its end, resuming when the connection breaks.
  void read(const RemoteFile& file, std::uint64_t offset, const Receiver& receiver);

  // Delivers exactly these bytes, in order, or throws. It never falls back on the whole file.
  void read_range(const RemoteFile& file, ByteRange range,
                  const std::function<void(std::string_view piece)>& receiver);

 private:
  std::string file_url(std::string_view path) const;
  Response ask(const Request& request, std::string_view subject);
  void wait_or_fail(const Response& response, int failures, std::string_view subject) const;

  HttpClient http_;
  std::string repository_;
  std::string commit_;
};

}  // namespace headrace::hub
