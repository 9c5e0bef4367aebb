// Which tokens of a prompt to keep, once their importance is known.
#pragma once

#include <span>
#include <vector>

#include "engine/thinning/thinner.h"

namespace headrace::engine {

inline constexpr int kChunkTokens = 32;
inline constexpr int kClosingChunks = 16;

// The indices of the tokens that are neither cached nor essential, rising.
std::vector<int> droppable_tokens(const Thinner::Prompt& prompt);

// Chunks are counted from the end, so only the first may be short.
struct ChunkBudget {
  ChunkBudget(int droppable, double share);

  int chunks;
  int kept;     // The first is among them whatever its importance,
  int closing;  // and so are this many of the last.
};

// The indices to keep of a prompt of `length` tokens, rising. `importance` has an entry for each
// droppable token. Of two equal chunks, the later is kept.
std::vector<int> select_tokens(int length, std::span<const int> droppable,
                               std::span<const float> importance, double share);

}  // namespace headrace::engine
