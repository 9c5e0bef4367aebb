#include "backend/cpu/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/portable_math.h"

namespace headrace::backend::cpu {
namespace {

// Enough to pay for reading a page, and a multiple of every tile's height.
constexpr int kTaskQueries = 40;
constexpr int kWaveTasksPerThread = 24;

int page_index_of(const Row& row) { return row.cache_index / kPageTokens; }

int visible_tokens(const Row& row, int page_index) {
  return std::min(kPageTokens, row.cache_index + 1 - page_index * kPageTokens);
}

float score_scale(const checkpoint::AttentionShape& shape) {
  return 1 / std::sqrt(static_cast<float>(shape.head_size));
}

void find_turns(const Rotary& rotary, const Row& row, const Buffer& turns) {
  for (std::size_t i = 0; i < rotary.frequencies.size(); ++i) {
    const auto turn =
        portable::sincos(row.position[rotary.axes[i]] * double{rotary.frequencies[i]});
    turns[0][i] = static_cast<float>(turn.cosine * rotary.gain);
    turns[1][i] = static_cast<float>(turn.sine * rotary.gain);
  }
}

void rotate(const Rotary& rotary, const Buffer& turns, float* head) {
  const std::size_t pairs = rotary.frequencies.size();
  const std::size_t step = rotary.adjacent_pairs ? 2 : 1;
  float* partner = head + (rotary.adjacent_pairs ? 1 : pairs);
  const float* cosines = turns[0];
  const float* sines = turns[1];
  for (std::size_t i = 0; i < pairs; ++i) {
    const float a = head[i * step];
    const float b = partner[i * step];
    head[i * step] = a * cosines[i] - b * sines[i];
    partner[i * step] = b * cosines[i] + a * sines[i];
  }
}

}  // namespace

Attention::Attention(const Context& context)
    : context_(context),
      shape_(context.architecture.attention),
      cache_(context),
      multiply_(context.kernels.find_multiply(KvCache::kEncoding)),
      group_(shape_.query_heads / shape_.kv_heads),
      task_rows_(std::max(1, kTaskQueries / group_)),
      most_partials_(task_rows_ * group_ * kWaveTasksPerThread * context.pool.size()),
      partials_(context.workspace, most_partials_, shape_.head_size),
      partial_softmax_(most_partials_),
      merged_softmax_(context.capacity.rows * shape_.query_heads) {
  wave_.reserve(most_partials_);
  merges_.reserve(most_partials_ + 1);
  const int queries = task_rows_ * group_;
  for (int thread = 0; thread < context.pool.size(); ++thread) {
    scratch_.push_back({Buffer(context.workspace, queries, kPageTokens),
                        Buffer(context.workspace, 2, shape_.head_size),
                        std::vector<const void*>(queries), std::vector<float*>(queries)});
  }
}

void Attention::run(const Batch& batch, const AttentionParams& params, const Rotary& rotary,
                    const Buffers& buffers) {
  context_.for_rows(static_cast<int>(batch.rows.size()), [&](int index, int thread) {
    const Buffer& turns = scratch_[thread].turns;
    find_turns(rotary, batch.rows[index], turns);
    for (int head = 0; head < shape_.query_heads; ++head) {
      norm_and_rotate(query_at(buffers, index, head), params.query_norm, rotary, turns);
    }
    cache_row(batch, index, params, rotary, turns, buffers.key[index], buffers.value[index]);
  });

  int partials = 0;
  for (const Segment& segment : batch.segments) {
    const int end = segment.first + segment.count;
    const int first_page = segment.sequence.first_visible / kPageTokens;
    for (int row = segment.first, rows = 0; row < end; row += rows) {
      // A task's rows end in the same page, so each of them sees some of every page.
      const int page_room = kPageTokens - batch.rows[row].cache_index % kPageTokens;
      rows = std::min({task_rows_, end - row, page_room});
      for (int head = 0; head < shape_.kv_heads; ++head) {
        for (int page = first_page; page <= page_index_of(batch.rows[row]); ++page) {
          if (partials + rows * group_ > most_partials_) {
            run_wave(batch, buffers);
            partials = 0;
          }
          const KvCache::Place place{segment.sequence.pages[page], params.kv_layer, head};
          const bool first = page == first_page;
          const int unseen = first ? segment.sequence.first_visible % kPageTokens : 0;
          wave_.push_back({place, page, row, rows, partials, first, unseen});
          partials += rows * group_;
        }
      }
    }
  }
  run_wave(batch, buffers);
}

void Attention::cache_keys(const Batch& batch, const AttentionParams& params, const Rotary& rotary,
                           const Buffer& key, const Buffer& value) const {
  context_.for_rows(static_cast<int>(batch.rows.size()), [&](int index, int thread) {
    const Buffer& turns = scratch_[thread].turns;
    find_turns(rotary, batch.rows[index], turns);
    cache_row(batch, index, params, rotary, turns, key[index], value[index]);
  });
}

void Attention::norm_and_rotate(float* head, std::optional<VectorId> norm, const Rotary& rotary,
                                const Buffer& turns) const {
  if (norm) context_.normalise(head, context_.weights[*norm], shape_.head_size, head);
  rotate(rotary, turns, head);
}

void Attention::cache_row(const Batch& batch, int index, const AttentionParams& params,
                          const Rotary& rotary, const Buffer& turns, float* keys,
                          const float* values) const {
  const Row& row = batch.rows[index];
  const auto segment = std::ranges::find_if(
      batch.segments, [&](const Segment& s) { return index < s.first + s.count; });
  const int page = segment->sequence.pages[page_index_of(row)];
  for (int head = 0; head < shape_.kv_heads; ++head) {
    const int offset = head * shape_.head_size;
    norm_and_rotate(keys + offset, params.key_norm, rotary, turns);
    cache_.store({page, params.kv_layer, head}, row.cache_index % kPageTokens, keys + offset,
                 values + offset);
  }
}

void Attention::run_wave(const Batch& batch, const Buffers& buffers) {
  const int tasks = static_cast<int>(wave_.size());
  context_.pool.run(
      tasks, [&](int task, int thread) { attend_to_page(batch, wave_[task], buffers, thread); });

  merges_.clear();
  for (int task = 0; task < tasks; ++task) {
    if (task == 0 || wave_[task].first_page) merges_.push_back(task);
  }
  merges_.push_back(tasks);
  context_.pool.run(static_cast<int>(merges_.size()) - 1, [&](int run, int /*thread*/) {
    for (int task = merges_[run]; task < merges_[run + 1]; ++task)
      merge(batch, wave_[task], buffers);
  });
  wave_.clear();
}

void Attention::attend_to_page(const Batch& batch, const Task& task, const Buffers& buffers,
                               int thread) {
  Scratch& scratch = scratch_[thread];
  const int queries = task.rows * group_;
  const int tokens = visible_tokens(batch.rows[task.first_row + task.rows - 1], task.page_index);
  for (int query = 0; query < queries; ++query) {
    scratch.inputs[query] =
        query_at(buffers, task.first_row + query / group_, head_of(task, query));
    scratch.outputs[query] = scratch.scores[query];
  }
  multiply_(
      {cache_.keys(task.place, tokens), queries, scratch.inputs.data(), scratch.outputs.data()});

  for (int query = 0; query < queries; ++query) {
    float* scores = scratch.scores[query];
    const int visible =
        visible_tokens(batch.rows[task.first_row + query / group_], task.page_index);
    if (buffers.scores != nullptr) {
      std::copy_n(scores, visible,
                  (*buffers.scores)[head_of(task, query)] + task.page_index * kPageTokens);
    }
    const int seen = visible - task.unseen;
    const float top = context_.kernels.maximum(scores + task.unseen, seen);
    const float total =
        context_.kernels.exponentiate(scores + task.unseen, top, score_scale(shape_), seen);
    // Weights of zero leave the sum exactly as it was, since stored values saturate.
    std::fill_n(scores, task.unseen, 0.0F);
    std::fill(scores + visible, scores + tokens, 0.0F);
    partial_softmax_[task.first_partial + query] = {top, total};
    scratch.inputs[query] = scores;
    scratch.outputs[query] = partials_[task.first_partial + query];
  }
  multiply_(
      {cache_.values(task.place, tokens), queries, scratch.inputs.data(), scratch.outputs.data()});
}

void Attention::merge(const Batch& batch, const Task& task, const Buffers& buffers) {
  const Kernels& kernels = context_.kernels;
  const int size = shape_.head_size;
  const bool last_page = task.page_index == page_index_of(batch.rows[task.first_row]);
  for (int query = 0; query < task.rows * group_; ++query) {
    const int row = task.first_row + query / group_;
    const int head = head_of(task, query);
    float* out = buffers.out[row] + head * size;
    const float* partial = partials_[task.first_partial + query];
    const Softmax& page = partial_softmax_[task.first_partial + query];
    Softmax& merged = merged_softmax_[row * shape_.query_heads + head];
    if (task.first_page) {
      merged = page;
      std::copy_n(partial, size, out);
    } else {
      std::array<float, kLanes> shares{merged.top, page.top};
      merged.top = std::max(merged.top, page.top);
      kernels.exponentiate(shares.data(), merged.top, score_scale(shape_), kLanes);
      merged.total = merged.total * shares[0] + page.total * shares[1];
      kernels.blend(out, shares[0], partial, shares[1], size);
    }
    if (!last_page) continue;
    kernels.scale(out, 1 / merged.total, nullptr, size, out);
    if (shape_.gated) kernels.sigmoid_gate(out, query_at(buffers, row, head) + size, size, out);
  }
}

}  // namespace headrace::backend::cpu
