#include "engine/cache/prefix_tree.h"

#include <algorithm>

namespace headrace::engine {
namespace {

using backend::kPageTokens;

auto first_not_before(const Block& parent, std::span<const Token> tokens) {
  return std::ranges::partition_point(parent.children, [&](const Block* child) {
    return std::ranges::lexicographical_compare(child->tokens, tokens);
  });
}

// What the children of a block have of one page's tokens.
struct Level {
  Block* nearest = nullptr;
  int common = 0;  // With the nearest.
  int offset = 0;  // Where reading can resume.
  Block* source = nullptr;
  Block* home = nullptr;
};

// Calls `visit` with each child and its tokens in common, for as long as those exceed `floor`.
template <class Visit>
void visit_nearest(const Block& parent, std::span<const Token> tokens, const int& floor,
                   const Visit& visit) {
  const auto walk = [&](auto first, auto end) {
    for (; first != end; ++first) {
      const int common = common_length((*first)->tokens, tokens);
      if (common <= floor) return;
      visit(**first, common);
    }
  };
  const auto middle = first_not_before(parent, tokens);
  walk(middle, parent.children.end());
  walk(std::make_reverse_iterator(middle), parent.children.rend());
}

Level search(const Block& parent, std::span<const Token> tokens, int limit, bool recurrent) {
  Level level;
  int reach = 0;
  visit_nearest(parent, tokens, reach, [&](Block& block, int common) {
    if (common > level.common) level.nearest = &block;
    level.common = std::max(level.common, common);
    if (std::min(common, block.covered()) <= reach) return;
    reach = std::min(common, block.covered());
    level.source = &block;
  });
  reach = std::min(reach, limit);
  if (!recurrent) {
    level.offset = reach;
    return level;
  }
  // Siblings that start alike have the same state there, and any of them may hold it.
  visit_nearest(parent, tokens, level.offset, [&](Block& block, int common) {
    const auto after = block.snapshots.upper_bound(std::min(common, reach));
    if (after == block.snapshots.begin() || std::prev(after)->first <= level.offset) return;
    level.offset = std::prev(after)->first;
    level.home = &block;
  });
  if (level.home != nullptr && level.home->loaded >= level.offset) level.source = level.home;
  return level;
}

}  // namespace

int common_length(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<int>(std::ranges::mismatch(a, b).in1 - a.begin());
}

Block* PrefixTree::find(const Key& key) const {
  const auto found = parents_.find(key);
  return found == parents_.end() ? nullptr : found->second;
}

Match PrefixTree::match(const Key& root, std::span<const Token> tokens, int limit) const {
  Match best;
  Block* last = nullptr;
  for (const Block* parent = find(root); parent != nullptr;) {
    const int start = best.known;
    const auto rest = tokens.subspan(start);
    const Level level = search(*parent, rest.first(std::min<std::size_t>(rest.size(), kPageTokens)),
                               limit - start, recurrent_);
    if (level.offset > 0) {
      best.length = start + level.offset;
      best.home = level.home;
      last = level.source;
    }
    best.known += level.common;
    const bool goes_on = level.nearest != nullptr ? level.common < std::ssize(level.nearest->tokens)
                                                  : !parent->children.empty();
    best.diverged = goes_on && best.known < std::ssize(tokens);
    parent = level.common == kPageTokens ? level.nearest : nullptr;
    // Nothing after a lost page is of use, but it still shows where prompts part.
    if (parent != nullptr && parent->covered() < kPageTokens) limit = 0;
  }
  if (last != nullptr) best.pages = path_to(*last);
  return best;
}

Block& PrefixTree::add(Block* parent) {
  Block& block = blocks_.emplace_back();
  places_[&block] = std::prev(blocks_.end());
  block.parent = parent;
  if (parent != nullptr) block.index = parent->index + 1;
  return block;
}

Block& PrefixTree::root(const Key& key) {
  Block*& block = parents_[key];
  if (block == nullptr) {
    block = &add(nullptr);
    block->key = key;
  }
  return *block;
}

Block& PrefixTree::child(Block& parent, std::span<const Token> tokens) {
  const auto next = first_not_before(parent, tokens);
  if (next != parent.children.end() &&
      common_length((*next)->tokens, tokens) == std::ssize(tokens)) {
    return **next;
  }
  Block* block = next == parent.children.begin() ? nullptr : *std::prev(next);
  if (block == nullptr || common_length(block->tokens, tokens) < std::ssize(block->tokens)) {
    block = *parent.children.insert(next, &add(&parent));
  }
  block->tokens.assign(tokens.begin(), tokens.end());
  if (block->full()) {
    block->key = key_of(Holding::page, parent.key, tokens);
    parents_[block->key] = block;
  }
  return *block;
}

void PrefixTree::prune(Block& block) {
  for (Block* next = &block; next != nullptr;) {
    Block& one = *next;
    if (one.holds > 0 || one.covered() > 0 || !one.children.empty() || !one.snapshots.empty()) {
      return;
    }
    next = one.parent;
    if (next != nullptr) next->children.erase(first_not_before(*next, one.tokens));
    if (next == nullptr || one.full()) parents_.erase(one.key);
    blocks_.erase(places_.extract(&one).mapped());
  }
}

std::vector<Block*> path_to(Block& last) {
  std::vector<Block*> path(last.index + 1);
  for (Block* block = &last; block->parent != nullptr; block = block->parent) {
    path[block->index] = block;
  }
  return path;
}

}  // namespace headrace::engine
