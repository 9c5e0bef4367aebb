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

  void norm_and_rotate(float* head, std::optional<VectorId> norm, const Rotary& rotary,
                       const Buffer& turns) const;
  void prepare_keys(const AttentionParams& params, const Rotary& rotary, const Buffer& turns,
                    float* keys) const;
  void store(const Batch& batch, int layer, const Buffer& key, const Buffer& value) const;
  void run_wave(const Batch& batch, const Buffers& buffers);
  void attend_to_page(const Batch& batch, int index, const Buffers& buffers, int thread);
  Softmax soften(float* scores, const Task& task, int visible, int tokens) const;
  void merge(const Batch& batch, const Task& task, const Buffers& buffers);

  int head_of(const Task& task, int query) const {
    return task.place.head * group_ + query % group_;
  }
  float* query_at(const Buffers& buffers, int row, int head) const {
    return buffers.query[row] + head * shape_.head_size * (shape_.gated ? 2 : 1);
  }
  int index_of(int row, int head) const { return row * shape_.query_heads + head; }

  struct Scratch {
    Buffer scores;
    Buffer narrowed;  // The codec's.
    Buffer turns;     // Cosines, then sines.
    std::vector<const void*> inputs;
    std::vector<float*> outputs;
    std::vector<void*> narrowed_rows;
  };

  const Context& context_;
  const checkpoint::AttentionShape& shape_;
  KvCache cache_;
  const KvCodec& keys_;
  const KvCodec& values_;
  int group_;      // Query heads for each KV head.
  int task_rows_;  // The most in a task.
  int most_partials_;
  std::vector<Task> wave_;   // Tasks whose partial results are held at once.
  std::vector<int> merges_;  // Where each run of tasks for the same queries starts in the wave.
  Buffer partials_;
  std::vector<Softmax> partial_softmax_;
  // These three have an entry for each row and head, or are empty if the codec does not need them.
  std::vector<Softmax> merged_softmax_;
  Buffer prepared_queries_;
  Buffer wide_sums_;  // Those that would not fit in the output.
  std::vector<Scratch> scratch_;
};

}  // namespace headrace::backend::cpu
