// Causal attention over paged keys. A query attends to each page apart, and the pages' results are
// merged in order. Pages are cut at fixed cache indices, so a query's bits are the same whichever
// rows share its step and whichever threads take its pages.
#pragma once

#include <vector>

#include "backend/cpu/buffer.h"
#include "backend/cpu/context.h"
#include "backend/cpu/kv_cache.h"

namespace headrace::backend::cpu {

class Attention {
 public:
  struct Buffers {
    const Buffer& query;  // Normed and rotated in place, as the keys are.
    const Buffer& key;
    const Buffer& value;
    const Buffer& out;
    // If given, there is one row, and this gets each head's unscaled scores by cache index.
    const Buffer* scores = nullptr;
  };

  explicit Attention(const Context& context);

  KvCache& cache() { return cache_; }
  const KvCache& cache() const { return cache_; }

  void run(const Batch& batch, const AttentionParams& params, const Rotary& rotary,
           const Buffers& buffers);
  void cache_keys(const Batch& batch, const AttentionParams& params, const Rotary& rotary,
                  const Buffer& key, const Buffer& value) const;

 private:
  // The queries of neighbouring rows that share a KV head, against one page.
  struct Task {
    KvCache::Place place;
    int page_index;  // Within the sequence.
    int first_row;
    int rows;
    int first_partial;
    bool first_page;  // Of those that its rows see.
    int unseen;       // Tokens at the start of the page.
  };

  struct Softmax {
    float top;    // The highest score.
    float total;  // Of the weights, relative to the top.
  };

  // Each of these two takes the row's turns.
  void norm_and_rotate(float* head, std::optional<VectorId> norm, const Rotary& rotary,
                       const Buffer& turns) const;
  void cache_row(const Batch& batch, int index, const AttentionParams& params, const Rotary& rotary,
                 const Buffer& turns, float* keys, const float* values) const;
  void run_wave(const Batch& batch, const Buffers& buffers);
  void attend_to_page(const Batch& batch, const Task& task, const Buffers& buffers, int thread);
  void merge(const Batch& batch, const Task& task, const Buffers& buffers);

  int head_of(const Task& task, int query) const {
    return task.place.head * group_ + query % group_;
  }
  float* query_at(const Buffers& buffers, int row, int head) const {
    return buffers.query[row] + head * shape_.head_size * (shape_.gated ? 2 : 1);
  }

  struct Scratch {
    Buffer scores;
    Buffer turns;  // Cosines, then sines.
    std::vector<const void*> inputs;
    std::vector<float*> outputs;
  };

  const Context& context_;
  const checkpoint::AttentionShape& shape_;
  KvCache cache_;
  Multiply multiply_;
  int group_;      // Query heads for each KV head.
  int task_rows_;  // The most in a task.
  int most_partials_;
  std::vector<Task> wave_;   // Tasks whose partial results are held at once.
  std::vector<int> merges_;  // Where each run of tasks for the same queries starts in the wave.
  Buffer partials_;
  std::vector<Softmax> partial_softmax_;
  std::vector<Softmax> merged_softmax_;  // For each row and head.
  std::vector<Scratch> scratch_;
};

}  // namespace headrace::backend::cpu
