// The index of the prefix cache: a radix tree with a KV page's tokens on each edge. It says what is
// known and in which tiers, and moves no data itself.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backend/step.h"
#include "base/memory.h"
#include "engine/cache/key.h"

namespace headrace::engine {

// A page or a state in the host's RAM. It never changes once it is filled, so it can be shared.
using Bytes = std::shared_ptr<const Pages>;

// The recurrent state after some of a block's tokens. For a model that has none it is empty, and
// only marks the pages before it as wanted.
struct Snapshot {
  Bytes state;  // Null if it is only on disk.
  std::optional<Key> file;
  std::uint64_t used = 0;  // On a clock that counts requests.
  bool likely = false;
};

// The tokens of one page. Only a full block has children, and no block's tokens are a prefix of its
// sibling's: it grows instead. A root has no tokens, and stands for a salt.
struct Block {
  Block* parent = nullptr;
  int index = -1;  // Of its page in a sequence.
  std::vector<Token> tokens;
  Key key{};                          // If it is full, or a root.
  std::vector<Block*> children;       // In the order of their tokens.
  std::map<int, Snapshot> snapshots;  // By the number of its tokens before them.

  // Its keys and values in memory: in the backend's page or in a copy, for `loaded` of its tokens.
  std::optional<int> page;
  Bytes copy;
  int loaded = 0;
  // Likewise on disk.
  Key file{};
  int stored = 0;
  bool drafted = false;  // They include the draft head's.

  int holds = 0;  // By streams, snapshots in RAM and held children. With none, it leaves memory.
  std::uint64_t used = 0;

  int start() const { return index * backend::kPageTokens; }
  bool full() const { return std::ssize(tokens) == backend::kPageTokens; }
  int covered() const { return std::max(loaded, stored); }
};

// Where reading can resume.
struct Match {
  int length = 0;
  std::vector<Block*> pages;  // One for each page of those tokens.
  Block* home = nullptr;      // Of the snapshot, unless the model needs none.
  int known = 0;              // Tokens that the tree has seen, whether or not it can resume there.
  bool diverged = false;      // It has seen others follow them.
};

int common_length(std::span<const Token> a, std::span<const Token> b);

class PrefixTree {
 public:
  explicit PrefixTree(bool recurrent) : recurrent_(recurrent) {}

  // Without recurrent state, reading can resume at any token.
  bool recurrent() const { return recurrent_; }
  std::list<Block>& blocks() { return blocks_; }

  // A full block or a root, or null.
  Block* find(const Key& key) const;
  // The latest place no further than `limit`.
  Match match(const Key& root, std::span<const Token> tokens, int limit) const;

  // These two give a block that the caller must fill, hold or prune.
  Block& root(const Key& key);
  // One whose tokens start with these.
  Block& child(Block& parent, std::span<const Token> tokens);

  // Removes the block, and then each ancestor, for as long as nothing is left of them.
  void prune(Block& block);

 private:
  Block& add(Block* parent);

  bool recurrent_;
  std::list<Block> blocks_;
  std::map<const Block*, std::list<Block>::iterator> places_;
  std::map<Key, Block*> parents_;
};

// How many tokens come before the last snapshot before this place that `counts`, or 0.
template <class Counts>
int previous_snapshot(const Block& home, int offset, const Counts& counts) {
  for (const Block* block = &home; block != nullptr; block = block->parent) {
    const auto end = block == &home ? home.snapshots.lower_bound(offset) : block->snapshots.end();
    for (auto one = std::make_reverse_iterator(end); one != block->snapshots.rend(); ++one) {
      if (counts(one->second)) return block->start() + one->first;
    }
  }
  return 0;
}

// The blocks from the first page's to this one.
std::vector<Block*> path_to(Block& last);

}  // namespace headrace::engine
