#include "engine/drafting/copy_drafter.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace headrace::engine {
namespace {

constexpr int kShortestMatch = 3;
constexpr int kLongestMatch = 64;  // A longer one is no more telling.
constexpr int kCandidates = 48;
constexpr int kHashBits = 15;
// The length of match that is followed about half the time.
constexpr float kEvenLength = 4;

std::uint32_t hash_before(std::span<const Token> tokens, int place) {
  std::uint32_t hash = 0;
  for (const Token token : tokens.subspan(place - kShortestMatch, kShortestMatch)) {
    hash = (hash ^ static_cast<std::uint32_t>(token)) * 0x9e3779b1;
  }
  return hash >> (32 - kHashBits);
}

int match_length(std::span<const Token> tokens, int place) {
  int length = 0;
  while (length < std::min(place, kLongestMatch) &&
         tokens[place - 1 - length] == tokens[tokens.size() - 1 - length]) {
    ++length;
  }
  return length;
}

}  // namespace

void CopyDrafter::start(const Stream& stream) {
  indexes_[stream.slot()] = {.latest = std::vector<int>(1 << kHashBits),
                             .earlier = std::vector<int>(kShortestMatch),
                             .match = {}};
}

void CopyDrafter::extend(std::span<const Stream* const> streams,
                         std::span<std::optional<Draft>> drafts) {
  for (std::size_t i = 0; i < streams.size(); ++i) {
    const Job& job = *streams[i]->job;
    Index& index = indexes_[streams[i]->slot()];
    if (job.drafts() == 0) {
      index.add(job.tokens());
      index.search(job.tokens());
    }
    if (index.match.length < kShortestMatch) continue;
    // The copy may run on into its own drafts, which continues a short period.
    const auto length = static_cast<float>(index.match.length + job.drafts());
    drafts[i] = {job.tokens()[index.match.place + job.drafts()], length / (length + kEvenLength)};
  }
}

void CopyDrafter::Index::add(std::span<const Token> tokens) {
  for (int place = static_cast<int>(earlier.size()); place < std::ssize(tokens); ++place) {
    earlier.push_back(std::exchange(latest[hash_before(tokens, place)], place));
  }
}

void CopyDrafter::Index::search(std::span<const Token> tokens) {
  const int end = static_cast<int>(tokens.size());
  if (end <= kShortestMatch) return;
  // The last source comes first: in a long file, a common run has too many later places to try.
  const int continued = match.length >= kShortestMatch ? match.place + end - matched_at : 0;
  match = {continued, match_length(tokens, continued)};
  matched_at = end;
  int place = latest[hash_before(tokens, end)];
  for (int tried = 0; place > 0 && tried < kCandidates && match.length < kLongestMatch; ++tried) {
    if (const int length = match_length(tokens, place); length > match.length) {
      match = {place, length};
    }
    place = earlier[place];
  }
}

}  // namespace headrace::engine
