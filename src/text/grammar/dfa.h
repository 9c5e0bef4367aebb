// Deterministic automata over code points.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/limits.h"

namespace headrace::text::grammar {

inline constexpr int kNoState = -1;

struct Edge {
  char32_t first;
  char32_t last;
  int target;
};

// Starts in state 0. Unless its language is empty, every state leads to one that accepts.
class Dfa {
 public:
  struct State {
    std::vector<Edge> edges;  // In order and disjoint.
    bool accepts = false;
  };

  // Drops the states that lead nowhere.
  explicit Dfa(std::vector<State> states);

  const State& operator[](int state) const { return states_[state]; }
  int size() const { return static_cast<int>(states_.size()); }
  bool empty() const { return !states_[0].accepts && states_[0].edges.empty(); }

  // No two automata of a process share one.
  std::uint64_t serial() const { return serial_; }

  // The edges of `state`, from the first that does not end before `character`.
  std::span<const Edge> edges_from(int state, char32_t character) const {
    const std::vector<Edge>& edges = states_[state].edges;
    return {std::ranges::lower_bound(edges, character, {}, &Edge::last), edges.end()};
  }

  int next(int state, char32_t character) const {
    const std::span<const Edge> edges = edges_from(state, character);
    return !edges.empty() && edges[0].first <= character ? edges[0].target : kNoState;
  }

  // The edge that reads `character`, or else the gap that it is in, which leads to kNoState.
  Edge run_at(int state, char32_t character) const;

  bool matches(std::string_view text) const;

  // For each state, the length of the shortest text that it accepts, or kUnbounded.
  std::vector<std::uint32_t> distances() const;

 private:
  std::vector<State> states_;
  std::uint64_t serial_;
};

using Language = std::shared_ptr<const Dfa>;

const Language& any_text();
Language one_of(std::vector<std::string> texts, Budget& budget);  // Each is valid UTF-8.
Language both(const Language& left, const Language& right, Budget& budget);
Language either(const Language& left, const Language& right, Budget& budget);
Language without(const Language& left, const Language& right, Budget& budget);

// The automaton whose states are the keys that can be reached from `start`. `visit(key, add_edge)`
// calls add_edge(first, last, next_key) in the order of the characters, and says if `key` accepts.
template <class Key, class Visit>
Language explore(const Key& start, Budget& budget, const Visit& visit) {
  std::map<Key, int> numbers{{start, 0}};
  std::vector<const Key*> keys{&numbers.begin()->first};
  std::vector<Dfa::State> states;
  while (states.size() < keys.size()) {
    if (keys.size() > kMaxDfaStates) fail("it needs more than {} automaton states", kMaxDfaStates);
    std::vector<Edge> edges;
    const auto add_edge = [&](char32_t first, char32_t last, const Key& next) {
      budget.spend(6);
      const auto [entry, is_new] = numbers.try_emplace(next, static_cast<int>(keys.size()));
      if (is_new) keys.push_back(&entry->first);
      if (edges.empty() || edges.back().target != entry->second || edges.back().last + 1 != first)
        edges.push_back({first, last, entry->second});
      edges.back().last = last;
    };
    budget.spend(16);
    const bool accepts = visit(*keys[states.size()], add_edge);
    states.push_back({std::move(edges), accepts});
  }
  return std::make_shared<const Dfa>(std::move(states));
}

}  // namespace headrace::text::grammar
