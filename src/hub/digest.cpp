#include "hub/digest.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <span>
#include <system_error>

#include "base/file.h"
#include "base/progress.h"
#include "checkpoint/files.h"
#include "hub/ascii.h"
#include "hub/names.h"

namespace headrace::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kReadBytes = std::size_t{1} << 20;
constexpr std::uint64_t kQuietCheckBytes = std::uint64_t{1} << 30;
constexpr int kMaxLinks = 8;

}  // namespace

Digest::Digest(const RemoteFile& file) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const bool git = file.etag.size() == 40;
  if (!context_ ||
      EVP_DigestInit_ex(context_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail("{}: OpenSSL cannot compute its hash", file.path);
  }
  if (git) add(fmt::format("blob {}", file.size) + '\0');
}

void Digest::add(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

void Digest::add_file(const fs::path& path, const std::string& label) {
  const File file(path);
  ProgressBar progress("checking " + label, file.size());
  std::string buffer;
  for (std::uint64_t done = 0; done < file.size(); done += buffer.size()) {
    buffer.resize(std::min<std::uint64_t>(kReadBytes, file.size() - done));
    file.read(done, std::as_writable_bytes(std::span(buffer)));
    add(buffer);
    if (file.size() > kQuietCheckBytes) progress.update(done + buffer.size());
  }
}

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned count = 0;
  EVP_DigestFinal_ex(context_.get(), bytes.data(), &count);
  std::string hex;
  for (const unsigned char byte : std::span(bytes).first(count)) hex += fmt::format("{:02x}", byte);
  return hex;
}

std::string hash_like(const std::string& etag, const fs::path& path, const std::string& label) {
  Digest digest({.path = label, .etag = etag, .size = File(path).size()});
  digest.add_file(path, label);
  return digest.finish();
}

std::optional<std::string> hash_in_name(fs::path path) {
  std::error_code error;
  for (int links = 0; links < kMaxLinks && !error; ++links) {
    std::string name = path.filename();
    if (checkpoint::is_ollama_blob(path)) return name.substr(name.find('-') + 1);
    if (is_etag(name) && path.parent_path().filename() == "blobs") return name;
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return std::nullopt;
}

}  // namespace headrace::hub
