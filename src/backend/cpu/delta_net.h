// The Gated DeltaNet mixer: a causal convolution, the delta rule, and a gated norm.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/cpu/buffer.h"
#include "backend/cpu/context.h"
#include "backend/cpu/recurrent_state.h"

namespace headrace::backend::cpu {

class DeltaNet {
 public:
  struct Buffers {
    const Buffer& qkv;
    const Buffer& z;
    const Buffer& a;
    const Buffer& b;
    const Buffer& out;
  };

  explicit DeltaNet(const Context& context);

  RecurrentState& state(StateId id) { return states_[static_cast<std::size_t>(id)]; }
  const RecurrentState& state(StateId id) const { return states_[static_cast<std::size_t>(id)]; }

  void run(const Batch& batch, const DeltaParams& params, const Buffers& buffers);
  // First absorbs the pending rows.
  void save(StateId id, std::span<std::byte> into);

 private:
  // A sequence's tokens in the recurrence: its pending rows, then its rows in the step.
  struct Run {
    RecurrentState* state;
    int first;
    int pending;
    int lasting;  // Those that change the state: all but the tentative ones.
    int count;
    int first_row;
  };

  struct Input {
    int window;  // Where the inputs of its convolution start in history_.
    const float* a;
    const float* b;
    std::span<std::byte> snapshot;
  };

  void gather(const Batch& batch, int layer, const Buffers& buffers);
  void convolve(const DeltaParams& params, int token, int first_head, int end_head);
  void run_head(const Run& run, const DeltaParams& params, int head, const Buffers& buffers,
                int thread) const;
  void remember(const Run& run, int layer) const;
  void copy_window(const Run& run, int tokens, float* window) const;

  // The heads of q, then k, then v, each with its tokens in a run.
  float* prepared(int head, int token) const;

  struct Scratch {
    Pages matrix;  // For tentative rows.
    Pages out;
  };

  const Context& context_;
  const checkpoint::DeltaShape& shape_;
  int value_stride_;
  std::vector<RecurrentState> states_;
  std::vector<DeltaParams> params_;  // Of each layer that has run.
  std::vector<Run> runs_;
  std::vector<Input> inputs_;          // For each token.
  std::vector<const float*> history_;  // For each run: its window, then its tokens' qkv.
  Pages prepared_;
  std::vector<Scratch> scratch_;
};

}  // namespace headrace::backend::cpu
