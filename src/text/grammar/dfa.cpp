#include "text/grammar/dfa.h"

#include <atomic>

#include "text/grammar/char_set.h"
#include "text/utf8.h"

namespace headrace::text::grammar {
namespace {

std::uint64_t next_serial() {
  static std::atomic<std::uint64_t> count = 0;
  return ++count;
}

Language product(const Dfa& left, const Dfa& right, bool (*keep)(bool, bool), Budget& budget) {
  using Pair = std::pair<int, int>;
  return explore(Pair{0, 0}, budget, [&](const Pair& pair, const auto& add_edge) {
    for (char32_t first = 0; first <= kLastCharacter;) {
      budget.spend(1);
      const Edge a = left.run_at(pair.first, first);
      const Edge b = right.run_at(pair.second, first);
      const char32_t last = std::min(a.last, b.last);
      const bool in_left = a.target != kNoState;
      if (keep(in_left, b.target != kNoState) || keep(in_left, false))
        add_edge(first, last, Pair{a.target, b.target});
      first = last + 1;
    }
    return keep(pair.first != kNoState && left[pair.first].accepts,
                pair.second != kNoState && right[pair.second].accepts);
  });
}

}  // namespace

Dfa::Dfa(std::vector<State> states) : states_(std::move(states)), serial_(next_serial()) {
  const std::vector<std::uint32_t> distance = distances();
  std::vector<int> numbers(states_.size(), kNoState);
  std::vector<State> kept;
  for (int state = 0; state < size(); ++state) {
    if (distance[state] == kUnbounded) continue;
    numbers[state] = static_cast<int>(kept.size());
    kept.push_back(std::move(states_[state]));
  }
  for (State& state : kept) {
    for (Edge& edge : state.edges) edge.target = numbers[edge.target];
    std::erase_if(state.edges, [](const Edge& edge) { return edge.target == kNoState; });
  }
  states_ = numbers[0] == kNoState ? std::vector<State>(1) : std::move(kept);
}

Edge Dfa::run_at(int state, char32_t character) const {
  const auto edges = state == kNoState ? std::span<const Edge>() : edges_from(state, character);
  if (edges.empty()) return {character, kLastCharacter, kNoState};
  return edges[0].first > character ? Edge{character, edges[0].first - 1, kNoState} : edges[0];
}

bool Dfa::matches(std::string_view text) const {
  int state = 0;
  while (!text.empty() && state != kNoState) {
    const Utf8Sequence sequence = first_utf8_sequence(text);
    state = next(state, sequence.code_point);
    text.remove_prefix(sequence.size);
  }
  return state != kNoState && states_[state].accepts;
}

std::vector<std::uint32_t> Dfa::distances() const {
  std::vector<std::vector<int>> sources(states_.size());
  std::vector<std::uint32_t> distance(states_.size(), kUnbounded);
  std::vector<int> queue;
  for (int state = 0; state < size(); ++state) {
    for (const Edge& edge : states_[state].edges) sources[edge.target].push_back(state);
    if (!states_[state].accepts) continue;
    distance[state] = 0;
    queue.push_back(state);
  }
  for (std::size_t i = 0; i < queue.size(); ++i) {
    for (const int source : sources[queue[i]]) {
      if (distance[source] != kUnbounded) continue;
      distance[source] = distance[queue[i]] + 1;
      queue.push_back(source);
    }
  }
  return distance;
}

const Language& any_text() {
  static const Language language = [] {
    Dfa::State state{{}, true};
    const CharSet all = CharSet::all();
    for (const auto& range : all.ranges()) state.edges.push_back({range.first, range.last, 0});
    return std::make_shared<const Dfa>(std::vector{state});
  }();
  return language;
}

Language one_of(std::vector<std::string> texts, Budget& budget) {
  // UTF-8 sorts as its code points do, so a text can only share the last edge of a state.
  std::ranges::sort(texts);
  std::vector<Dfa::State> states(1);
  for (std::string_view text : texts) {
    budget.spend(text.size() + 1);
    int state = 0;
    while (!text.empty()) {
      const Utf8Sequence sequence = first_utf8_sequence(text);
      text.remove_prefix(sequence.size);
      const char32_t character = sequence.code_point;
      if (states[state].edges.empty() || states[state].edges.back().first != character) {
        budget.spend(20);
        states[state].edges.push_back({character, character, static_cast<int>(states.size())});
        states.emplace_back();
      }
      state = states[state].edges.back().target;
    }
    states[state].accepts = true;
  }
  return std::make_shared<const Dfa>(std::move(states));
}

// An automaton that is passed on as it is keeps its cached masks.
Language both(const Language& left, const Language& right, Budget& budget) {
  if (left == any_text()) return right;
  if (right == any_text()) return left;
  return product(*left, *right, [](bool a, bool b) { return a && b; }, budget);
}

Language either(const Language& left, const Language& right, Budget& budget) {
  return product(*left, *right, [](bool a, bool b) { return a || b; }, budget);
}

Language without(const Language& left, const Language& right, Budget& budget) {
  if (right->empty()) return left;
  return product(*left, *right, [](bool a, bool b) { return a && !b; }, budget);
}

}  // namespace headrace::text::grammar
