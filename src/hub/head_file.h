// A draft head that was cut out of a checkpoint: a safetensors file that says where it came from.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "hub/head_search.h"
#include "hub/snapshot.h"

namespace headrace::hub {

struct HeadOrigin {
  std::string format;
  std::string repository;
  std::string commit;
  std::string etags;  // Of the files that the tensors came from.

  bool is_known_format() const;
};

// Empty unless write_head_file, of this release or another, wrote the file.
std::optional<HeadOrigin> read_origin(const std::filesystem::path& file);

HeadOrigin origin_of(Snapshot& snapshot, const HeadTensors& head);

// Throws unless the path is free, or holds a file that write_head_file wrote and may replace.
void require_replaceable(const std::filesystem::path& file);

// The bytes go to a hidden file, from which a later run resumes. That takes its name once it is
// whole and `validate`, which is given its path, has returned.
void write_head_file(Snapshot& snapshot, const HeadTensors& head, const std::filesystem::path& file,
                     const std::function<void(const std::filesystem::path&)>& validate);

}  // namespace headrace::hub
