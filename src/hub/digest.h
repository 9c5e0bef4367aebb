// The hashes by which the hub knows a file: SHA-256, or for small files git's SHA-1.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "hub/remote.h"

struct evp_md_ctx_st;

namespace headrace::hub {

// Computes what a file's etag should be.
class Digest {
 public:
  explicit Digest(const RemoteFile& file);

  void add(std::string_view bytes);
  void add_file(const std::filesystem::path& path, const std::string& label);
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

// The file's hash, of the same kind as `etag`.
std::string hash_like(const std::string& etag, const std::filesystem::path& path,
                      const std::string& label);

// The hash that the file, or a link on the way to it, is named for: the hub's cache and Ollama's
// name a file for the hash that it had when it was downloaded.
std::optional<std::string> hash_in_name(std::filesystem::path path);

}  // namespace headrace::hub
