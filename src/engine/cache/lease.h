#pragma once

#include <cstddef>
#include <optional>

#include "engine/cache/marks.h"
#include "engine/cache/prefix_tree.h"

namespace headrace::engine {

// What a stream has of the prefix cache. Only PrefixCache looks inside.
struct Lease {
  // The match's last page and its home are held until it is done.
  struct Restoration {
    Match match;
    Bytes state;  // If it was in RAM.
    bool state_done = false;
    std::size_t pages_done = 0;
  };

  Block* tip = nullptr;  // Held: the last full page that it has shared, or a root. Null: no cache.
  std::optional<Restoration> restoration;
  Reuse reuse;
  Marks marks;
  int saved = 0;  // Its last snapshot.
};

}  // namespace headrace::engine
