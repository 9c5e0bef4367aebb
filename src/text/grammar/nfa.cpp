#include "text/grammar/nfa.h"

#include <algorithm>
#include <map>
#include <utility>

namespace headrace::text::grammar {

int Nfa::add_state() {
  if (states_.size() >= kMaxNfaStates)
    fail("it has more than {} parts once its repeats are written out", kMaxNfaStates);
  budget_.spend(16);
  states_.emplace_back();
  return static_cast<int>(states_.size()) - 1;
}

void Nfa::add_link(int from, int to, Where where) {
  budget_.spend(2);
  states_[from].links.push_back({to, where});
}

void Nfa::add_edges(int from, int to, const CharSet& characters) {
  budget_.spend(4 * characters.ranges().size());
  for (const auto& range : characters.ranges())
    states_[from].edges.push_back({range.first, range.last, to});
}

int Nfa::append(int from, const Dfa& dfa) {
  const int end = add_state();
  const int base = end + 1;
  for (int state = 0; state < dfa.size(); ++state) {
    const int copy = add_state();
    budget_.spend(4 * dfa[state].edges.size());
    for (const Edge& edge : dfa[state].edges)
      states_[copy].edges.push_back({edge.first, edge.last, base + edge.target});
    if (dfa[state].accepts) add_link(copy, end);
  }
  add_link(from, base);
  return end;
}

std::vector<int> Nfa::closure(std::vector<int> pending, bool at_start, bool at_end) {
  ++visit_;
  std::vector<int> reached;
  while (!pending.empty()) {
    const int state = pending.back();
    pending.pop_back();
    budget_.spend(2);
    if (std::exchange(states_[state].visit, visit_) == visit_) continue;
    // A state that only passes on is left out, so that more subsets are equal.
    bool matters = !states_[state].edges.empty() || states_[state].links.empty();
    for (const Link& link : states_[state].links) {
      matters |= link.where == Where::at_end;
      if (link.where == Where::anywhere || (link.where == Where::at_start ? at_start : at_end))
        pending.push_back(link.target);
    }
    if (matters) reached.push_back(state);
  }
  std::ranges::sort(reached);
  return reached;
}

template <class Visit>
void Nfa::for_each_run(const std::vector<int>& subset, const Visit& visit) {
  struct Event {
    char32_t at;
    int target;
    int change;
  };
  std::vector<Event> events;
  for (const int state : subset) {
    budget_.spend(8 * states_[state].edges.size());
    for (const Edge& edge : states_[state].edges) {
      events.push_back({edge.first, edge.target, 1});
      events.push_back({edge.last + 1, edge.target, -1});
    }
  }
  std::ranges::sort(events, {}, &Event::at);
  std::map<int, int> open;
  for (std::size_t i = 0; i + 1 < events.size(); ++i) {
    if ((open[events[i].target] += events[i].change) == 0) open.erase(events[i].target);
    if (open.empty() || events[i + 1].at == events[i].at) continue;
    std::vector<int> targets;
    for (const auto& [target, count] : open) targets.push_back(target);
    visit(events[i].at, events[i + 1].at - 1, std::move(targets));
  }
}

Language Nfa::determinise(int accepting, bool open_ended) {
  const int last = add_state();
  add_link(accepting, last);
  if (open_ended) add_edges(last, last, CharSet::all());

  using Key = std::pair<bool, std::vector<int>>;  // Whether it is the start, and the subset.
  const Key start{true, closure({0}, true, false)};
  return explore(start, budget_, [&](const Key& key, const auto& add_edge) {
    for_each_run(key.second, [&](char32_t from, char32_t to, std::vector<int> targets) {
      std::vector<int> next = closure(std::move(targets), false, false);
      if (open_ended && !next.empty() && next.back() == last) next = {last};
      add_edge(from, to, Key{false, std::move(next)});
    });
    const std::vector<int> at_end = closure(key.second, key.first, true);
    return !at_end.empty() && at_end.back() == last;
  });
}

Language concatenate(const Language& first, const Language& second, Budget& budget) {
  Nfa nfa(budget);
  return nfa.determinise(nfa.append(nfa.append(0, *first), *second), false);
}

}  // namespace headrace::text::grammar
