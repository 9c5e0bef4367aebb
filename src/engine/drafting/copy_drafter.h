#pragma once

#include <vector>

#include "engine/drafting/drafter.h"

namespace headrace::engine {

// Finds the longest earlier occurrence of the last tokens, and drafts what followed it.
class CopyDrafter final : public Drafter {
 public:
  explicit CopyDrafter(int sequences) : indexes_(sequences) {}

  void start(const Stream& stream) override;
  void extend(std::span<const Stream* const> streams,
              std::span<std::optional<Draft>> drafts) override;

 private:
  // A place is the index of the token that follows a run of tokens. 0 stands for none.
  struct Match {
    int place = 0;
    int length = 0;
  };

  struct Index {
    std::vector<int> latest;   // For each hash of a run, its last place.
    std::vector<int> earlier;  // For each place, the one before it with the same hash.
    Match match;               // For the job's tokens without its drafts,
    int matched_at = 0;        // when they were this many.

    void add(std::span<const Token> tokens);
    void search(std::span<const Token> tokens);
  };

  std::vector<Index> indexes_;  // For each slot.
};

}  // namespace headrace::engine
