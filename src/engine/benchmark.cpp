#include "engine/benchmark.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/error.h"

namespace headrace::engine {

using backend::Role;

constexpr backend::StateId kState{0};

Benchmark::Benchmark(LoadedModel& model) : model_(model), pages_(model.limits().kv_pages) {
  std::iota(pages_.begin(), pages_.end(), 0);
  fill(0);
}

void Benchmark::fill(int depth) {
  model_.backend().reset_state(kState);
  run(0, depth, Role::prompt);
  depth_ = depth;
  state_at_depth_ = model_.backend().save_state(kState);
}

double Benchmark::read_prompt(int tokens) { return timed(tokens, Role::prompt); }

double Benchmark::generate(int tokens) { return timed(tokens, Role::reply); }

double Benchmark::timed(int tokens, Role role) {
  model_.backend().restore_state(kState, state_at_depth_);
  const auto start = std::chrono::steady_clock::now();
  run(depth_, tokens, role);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void Benchmark::run(int first, int tokens, Role role) {
  const backend::Sequence sequence{kState, pages_};
  backend::SampleRequest no_choice;
  no_choice.forced = 0;
  std::uniform_int_distribution<Token> any_token(0, model_.limits().token_count - 1);
  const int chunk = role == Role::reply ? 1 : model_.limits().capacity.rows;
  const int end = first + tokens;

  for (int start = first; start < end; start += chunk) {
    rows_.clear();
    for (int index = start; index < std::min(end, start + chunk); ++index) {
      rows_.push_back(backend::text_row(0, any_token(random_), index, role));
    }
    const bool logits = role == Role::reply || start + chunk >= end;
    rows_.back().wants_logits = logits;
    model_.decoder().launch({{&sequence, 1}, rows_, {&no_choice, logits ? 1U : 0U}});
    for (const backend::Sample& sample : model_.backend().finish().samples) {
      if (!sample.finite) fail("the model's logits are not finite; its weights may be damaged");
    }
  }
}

}  // namespace headrace::engine
