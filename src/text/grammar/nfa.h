#pragma once

#include <cstdint>
#include <vector>

#include "text/grammar/char_set.h"
#include "text/grammar/dfa.h"

namespace headrace::text::grammar {

// A nondeterministic automaton under construction. It starts in state 0.
class Nfa {
 public:
  // Where in the text a link, which reads nothing, may be taken.
  enum class Where : std::uint8_t { anywhere, at_start, at_end };

  explicit Nfa(Budget& budget) : budget_(budget), states_(1) {}

  int add_state();
  void add_link(int from, int to, Where where = Where::anywhere);
  void add_edges(int from, int to, const CharSet& characters);

  // Appends a copy of `dfa` to `from`, and returns the state after it.
  int append(int from, const Dfa& dfa);

  // With `open_ended`, any text may follow once `accepting` is reached.
  Language determinise(int accepting, bool open_ended);

 private:
  struct Link {
    int target;
    Where where;
  };
  struct State {
    std::vector<Edge> edges;
    std::vector<Link> links;
    std::uint32_t visit = 0;
  };

  std::vector<int> closure(std::vector<int> pending, bool at_start, bool at_end);

  // Cuts the edges of `subset` into runs of characters that have the same targets.
  template <class Visit>
  void for_each_run(const std::vector<int>& subset, const Visit& visit);

  Budget& budget_;
  std::vector<State> states_;
  std::uint32_t visit_ = 0;
};

Language concatenate(const Language& first, const Language& second, Budget& budget);

}  // namespace headrace::text::grammar
