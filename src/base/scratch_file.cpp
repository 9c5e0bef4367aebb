#include "base/scratch_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/memory.h"

namespace headrace {
namespace {

[[noreturn]] void refuse(const std::filesystem::path& folder, int error) {
  fail("{}: cannot use a scratch file: {}", folder.string(),
       std::generic_category().message(error));
}

template <class Bytes, class Call>
void transfer(const std::filesystem::path& folder, int descriptor, std::uint64_t first, Bytes bytes,
              Call call) {
  for (auto offset = static_cast<off_t>(first * sizeof(float)); !bytes.empty();) {
    const ssize_t count = call(descriptor, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) refuse(folder, count < 0 ? errno : EIO);
    offset += count;
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

}  // namespace

ScratchFile::ScratchFile(std::filesystem::path folder, std::uint64_t floats)
    : folder_(std::move(folder)) {
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder_, error);
  if (error) refuse(folder_, error.value());
  // Some network file systems report no figures at all.
  if (space.capacity > 0 && floats * sizeof(float) > space.available) {
    fail("{}: a scratch file needs {} of disk space, and {} is free", folder_.string(),
         format_bytes(floats * sizeof(float)), format_bytes(space.available));
  }
  std::string name = folder_ / "headrace-XXXXXX";
  descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor_ < 0) refuse(folder_, errno);
  unlink(name.c_str());
}

ScratchFile::~ScratchFile() { close(descriptor_); }

void ScratchFile::write(std::uint64_t first, std::span<const float> values) const {
  transfer(folder_, descriptor_, first, std::as_bytes(values), pwrite);
}

void ScratchFile::read(std::uint64_t first, std::span<float> values) const {
  transfer(folder_, descriptor_, first, std::as_writable_bytes(values), pread);
}

}  // namespace headrace
