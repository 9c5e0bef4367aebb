#include "engine/thinning/selection.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace headrace::engine {
namespace {

std::vector<int> indices_of(const std::vector<bool>& marks) {
  std::vector<int> indices;
  for (int index = 0; index < std::ssize(marks); ++index) {
    if (marks[index]) indices.push_back(index);
  }
  return indices;
}

// 0.07 of 100 chunks is 7, though the product of the doubles is a little more.
int share_of(int chunks, double share) {
  return static_cast<int>(std::ceil(chunks * share - 1e-9));
}

}  // namespace

std::vector<int> droppable_tokens(const Thinner::Prompt& prompt) {
  const int length = static_cast<int>(prompt.tokens.size());
  std::vector<bool> droppable(length, true);
  const auto spare = [&](int first, int end) {
    for (int index = std::max(first, 0); index < std::min(end, length); ++index) {
      droppable[index] = false;
    }
  };
  spare(0, prompt.cached);
  for (const TokenRange& range : prompt.essential) spare(range.first, range.end);
  return indices_of(droppable);
}

ChunkBudget::ChunkBudget(int droppable, double share)
    : chunks((droppable + kChunkTokens - 1) / kChunkTokens),
      kept(std::min(chunks, std::max(2, share_of(chunks, share)))),
      closing(std::min(kClosingChunks, kept / 2)) {}

std::vector<int> select_tokens(int length, std::span<const int> droppable,
                               std::span<const float> importance, double share) {
  const int count = static_cast<int>(droppable.size());
  const ChunkBudget budget(count, share);
  const auto start = [&](int chunk) {
    return std::max(0, count - (budget.chunks - chunk) * kChunkTokens);
  };

  std::vector<std::pair<double, int>> contest;
  for (int chunk = 1; chunk < budget.chunks - budget.closing; ++chunk) {
    const auto scores = importance.subspan(start(chunk), kChunkTokens);
    contest.emplace_back(std::accumulate(scores.begin(), scores.end(), 0.0), chunk);
  }
  std::ranges::sort(contest);
  contest.resize(budget.chunks - budget.kept);

  std::vector<bool> kept(length, true);
  for (const auto& [score, chunk] : contest) {
    for (const int index : droppable.subspan(start(chunk), kChunkTokens)) kept[index] = false;
  }
  return indices_of(kept);
}

}  // namespace headrace::engine
