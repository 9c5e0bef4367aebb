#include "engine/benchmark.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "engine/clock.h"

namespace headrace::engine {

using backend::Role;

Benchmark::Benchmark(const LoadedModel& model)
    : model_(model), backend_(model.decoder().backend()), pages_(model.limits().kv_pages) {
  std::iota(pages_.begin(), pages_.end(), 0);
  const int streams = model.limits().capacity.sequences;
  const int each = backend::pages_for(model.description().context);
  if (streams * each > std::ssize(pages_)) {
    fail("{} streams of {} tokens do not fit in memory", streams, model.description().context);
  }
  for (int i = 0; i < streams; ++i) {
    sequences_.push_back({backend::StateId{i}, std::span(pages_).subspan(i * each, each)});
  }
}

void Benchmark::fill(int depth, bool copied) {
  depth_ = depth;
  states_at_depth_.clear();
  for (const backend::Sequence& sequence : sequences_) {
    backend_.reset_state(sequence.state);
    run(0, copied ? std::min(depth, backend::kPageTokens) : depth, {&sequence, 1}, Role::prompt);
    if (copied) {
      std::vector<std::byte> first(backend_.footprint().kv_page);
      backend_.save_page(sequence.pages[0], first);
      for (int i = 1; i < backend::pages_for(depth); ++i) {
        backend_.restore_page(sequence.pages[i], first);
      }
    }
    backend_.save_state(sequence.state,
                        states_at_depth_.emplace_back(backend_.footprint().snapshot));
  }
}

double Benchmark::read_prompt(int tokens) { return timed(tokens, 1, Role::prompt); }

double Benchmark::generate(int tokens, int streams) {
  if (streams > model_.limits().capacity.logit_rows) {
    fail("{} streams need a chunk (-ub) of at least as many tokens", streams);
  }
  return timed(tokens, streams, Role::reply);
}

double Benchmark::timed(int tokens, int streams, Role role) {
  for (int i = 0; i < streams; ++i)
    backend_.restore_state(sequences_[i].state, states_at_depth_[i]);
  const double start = steady_seconds();
  run(depth_, tokens, std::span(sequences_).first(streams), role);
  return steady_seconds() - start;
}

void Benchmark::run(int first, int tokens, std::span<const backend::Sequence> sequences,
                    Role role) {
  backend::SampleRequest no_choice;
  no_choice.forced = 0;
  std::uniform_int_distribution<Token> any_token(0, model_.limits().token_count - 1);
  const int chunk = role == Role::reply ? 1 : model_.limits().capacity.rows;
  const int end = first + tokens;

  for (int start = first; start < end; start += chunk) {
    lists_.clear();
    for (const backend::Sequence& sequence : sequences) {
      lists_.sequences.push_back(sequence);
      for (int index = start; index < std::min(end, start + chunk); ++index) {
        lists_.add_row(any_token(random_), index, role);
      }
      if (role == Role::prompt && start + chunk < end) continue;
      lists_.rows.back().wants_logits = true;
      lists_.samples.push_back(no_choice);
    }
    model_.decoder().launch(lists_.step());
    for (const backend::Sample& sample : backend_.finish().samples) {
      if (!sample.finite) fail("the model's logits are not finite; its weights may be damaged");
    }
  }
}

}  // namespace headrace::engine
