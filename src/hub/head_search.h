// Finds a repository's draft head from its index and its files' headers, without reading a weight.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/architecture.h"
#include "checkpoint/safetensors_header.h"
#include "hub/snapshot.h"

namespace headrace::hub {

// Four times the header of a whole FP8 mixture with its 64,000 tensors.
inline constexpr std::uint64_t kMaxHeaderBytes = std::uint64_t{32} << 20;

struct Entry : checkpoint::SafetensorsEntry {
  std::string file;
};

struct HeadTensors {
  std::vector<Entry> entries;  // Each named "mtp.KEY", whatever its file calls it.
  Paths files;
  bool alone = true;       // The files hold nothing else.
  bool in_shards = false;  // And not in a side file.
};

// Empty if no safetensors file holds any part of a head. Throws if the files contradict each other.
std::optional<HeadTensors> find_head_tensors(Snapshot& snapshot);

// The parts of a GGUF that holds only a head: the one that the name's QUANT picks, if it has one.
// Empty if there is none.
Paths find_head_gguf(Snapshot& snapshot);

// Refuses a head whose shapes show already that it was made for another model.
void check_fit(const HeadTensors& head, const ModelName& source,
               const checkpoint::Architecture& model);

}  // namespace headrace::hub
