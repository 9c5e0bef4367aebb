#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace headrace {

// Bytes that any thread can read at any offset.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Fills `out`, or throws an Error that names the source.
  virtual void read(std::uint64_t offset, std::span<std::byte> out) const = 0;
};

// A regular file, opened for reading. It is read and not mapped: a mapping would count twice
// against memory while weights are repacked, and would turn a file that shrinks into a crash.
class File final : public ByteSource {
 public:
  explicit File(std::filesystem::path path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() override;

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const { return size_; }

  void read(std::uint64_t offset, std::span<std::byte> out) const override;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_ = 0;
};

class MemorySource final : public ByteSource {
 public:
  explicit MemorySource(std::vector<std::byte> bytes) : bytes_(std::move(bytes)) {}

  void read(std::uint64_t offset, std::span<std::byte> out) const override;

 private:
  std::vector<std::byte> bytes_;
};

inline constexpr std::uint64_t kMaxTextFileBytes = std::uint64_t{256} << 20;

// The file's content, less a UTF-8 byte order mark.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace headrace
