// The disk cache's folders and the names in them. A root, which may hold anything else too, has a
// folder for each model, and that has a file for each entry. Only what has one of these names and
// belongs to the user is ever opened or deleted, and no link below the root is followed.
#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "engine/cache/key.h"

namespace headrace::engine {

// Throws errno as a std::system_error, which is how everything here fails.
[[noreturn]] void throw_errno();

class Descriptor {
 public:
  // Throws if `number` is a failed call's result.
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor();

  int get() const { return number_; }

 private:
  int number_;
};

// It names the parent too, so that the cap can go by a listing alone.
struct FileName {
  Key key{};
  Key parent{};
  Holding holding = Holding::page;

  std::string text() const;
  auto operator<=>(const FileName&) const = default;
};

using Stamp = std::int64_t;  // Nanoseconds since 1970.
inline constexpr Stamp kStampsInSecond = 1'000'000'000;
Stamp stamp_now();

struct FileUse {
  std::uint64_t bytes = 0;  // In whole blocks.
  Stamp stamp = 0;          // Its time of modification, which stands for its last use.
};

std::uint64_t in_whole_blocks(std::uint64_t bytes);

class ModelFolder {
 public:
  explicit ModelFolder(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  // When a name last came or went.
  Stamp changed() const;
  // Also deletes the temporary files of writers that have died.
  std::vector<FileName> list() const;
  // None if it is gone, or is not a regular file of the user's.
  std::optional<FileUse> use_of(const FileName& name) const;

  Descriptor open(const FileName& name) const;
  // The file gets its name only once `fill` has written all of it.
  Descriptor create(const FileName& name, Stamp stamp,
                    const std::function<void(const Descriptor&)>& fill) const;
  void set_stamp(const FileName& name, Stamp stamp) const;
  // Returns whether it is gone.
  bool remove(const FileName& name) const;

 private:
  Descriptor descriptor_;
};

// Open it anew for each piece of work: the user may delete or replace the folder at any time.
class RootFolder {
 public:
  struct Space {
    std::uint64_t free = 0;
    std::uint64_t total = 0;  // 0 if the file system does not say.
  };

  // These throw an Error for a folder that belongs to another user. Opening gives none for a folder
  // that is not there.
  static std::optional<RootFolder> open(const std::filesystem::path& path);
  static RootFolder make(const std::filesystem::path& path);

  void check_writable() const;
  Space space() const;

  std::vector<Digest> models() const;
  std::optional<ModelFolder> open_model(const Digest& model) const;
  ModelFolder make_model(const Digest& model) const;
  void remove_if_empty(const Digest& model) const;

 private:
  explicit RootFolder(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  Descriptor descriptor_;
};

}  // namespace headrace::engine
