// Which of a repository's files it takes to serve the model. The same rules apply to the hub's
// list and to a snapshot in the cache, which may be partial.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "hub/names.h"

namespace headrace::hub {

using Paths = std::vector<std::string>;

struct Selection {
  Paths metadata;  // Empty for GGUF, which holds its own.
  Paths weights;   // Empty while the index, which is among the metadata, has yet to name them.

  bool is_gguf() const { return metadata.empty(); }
};

// Throws an Error that lists the choices when `paths` do not hold the model.
Selection select_files(const ModelName& name, const Paths& paths);

// The shards that the snapshot's safetensors index names. Throws unless all are among `paths`.
Paths indexed_shards(const ModelName& name, const std::filesystem::path& snapshot,
                     const Paths& paths);

bool has_tokenizer(const std::filesystem::path& snapshot);

}  // namespace headrace::hub
