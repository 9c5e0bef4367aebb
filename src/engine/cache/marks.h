// Where in a prompt the recurrent state is saved.
#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "engine/request.h"

namespace headrace::engine {

// For each place, by the number of tokens before it: whether a prompt is likely to part there.
using Marks = std::map<int, bool>;

// A snapshot fewer tokens than this after another is not worth its memory.
int least_gap(std::uint64_t state_bytes);

struct Reading {
  int from = 0;   // There is a snapshot here.
  int known = 0;  // Up to here, an earlier request had the same tokens.
  int length = 0;
  std::span<const Landmark> landmarks;
};

Marks plan_marks(const Reading& reading, std::uint64_t state_bytes);

}  // namespace headrace::engine
