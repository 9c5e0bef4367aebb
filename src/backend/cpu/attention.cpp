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

bool has_output(const Row& row) { return row.wants_logits || row.wants_hidden; }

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
      keys_(cache_.key_codec()),
      values_(cache_.value_codec()),
      group_(shape_.query_heads / shape_.kv_heads),
      task_rows_(std::max(1, kTaskQueries / group_)),
      most_partials_(task_rows_ * group_ * kWaveTasksPerThread * context.pool.size()),
      partials_(context.workspace, most_partials_, values_.sum_width()),
      partial_softmax_(most_partials_),
      merged_softmax_(context.capacity.rows * shape_.query_heads) {
  const int heads = context.capacity.rows * shape_.query_heads;
  if (keys_.prepared_width() > 0) {
    prepared_queries_ = Buffer(context.workspace, heads, keys_.prepared_width());
  }
  if (values_.sum_width() > shape_.head_size) {
    wide_sums_ = Buffer(context.workspace, heads, values_.sum_width());
  }
  wave_.reserve(most_partials_);
  merges_.reserve(most_partials_ + 1);
  const int queries = task_rows_ * group_;
  for (int thread = 0; thread < context.pool.size(); ++thread) {
    scratch_.push_back({.scores = Buffer(context.workspace, queries, kPageTokens),
                        .narrowed = Buffer(context.workspace, queries, narrowed_width(kPageTokens)),
                        .turns = Buffer(context.workspace, 2, shape_.head_size),
                        .inputs = std::vector<const void*>(queries),
                        .outputs = std::vector<float*>(queries),
                        .narrowed_rows = {}});
    Scratch& scratch = scratch_.back();
    for (int i = 0; i < queries; ++i) scratch.narrowed_rows.push_back(scratch.narrowed[i]);
  }
}

void Attention::run(const Batch& batch, const AttentionParams& params, const Rotary& rotary,
                    const Buffers& buffers) {
  context_.for_rows(static_cast<int>(batch.rows.size()), [&](int index, int thread) {
    const Buffer& turns = scratch_[thread].turns;
    find_turns(rotary, batch.rows[index], turns);
    for (int head = 0; head < shape_.query_heads; ++head) {
      float* query = query_at(buffers, index, head);
      norm_and_rotate(query, params.query_norm, rotary, turns);
      keys_.prepare(query, prepared_queries_[index_of(index, head)]);
    }
    prepare_keys(params, rotary, turns, buffers.key[index]);
  });
  store(batch, params.kv_layer, buffers.key, buffers.value);

  const bool may_skip = params.outputs_only && buffers.scores == nullptr;
  int partials = 0;
  for (const Segment& segment : batch.segments) {
    const int end = segment.first + segment.count;
    const int first_page = segment.sequence.first_visible / kPageTokens;
    for (int row = segment.first, rows = 0; row < end; row += rows) {
      // A task's rows end in the same page, so each of them sees some of every page.
      const int page_room = kPageTokens - batch.rows[row].cache_index % kPageTokens;
      rows = std::min({task_rows_, end - row, page_room});
      if (may_skip && std::ranges::none_of(batch.rows.subspan(row, rows), has_output)) continue;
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
    prepare_keys(params, rotary, turns, key[index]);
  });
  store(batch, params.kv_layer, key, value);
}

void Attention::norm_and_rotate(float* head, std::optional<VectorId> norm, const Rotary& rotary,
                                const Buffer& turns) const {
  if (norm) context_.normalise(head, context_.weights[*norm], shape_.head_size, head);
  rotate(rotary, turns, head);
}

void Attention::prepare_keys(const AttentionParams& params, const Rotary& rotary,
                             const Buffer& turns, float* keys) const {
  for (int head = 0; head < shape_.kv_heads; ++head) {
    norm_and_rotate(keys + head * shape_.head_size, params.key_norm, rotary, turns);
  }
}

// The slots of a block may share bytes, so the first row in each block stores them all.
void Attention::store(const Batch& batch, int layer, const Buffer& key, const Buffer& value) const {
  context_.for_rows(static_cast<int>(batch.rows.size()), [&](int first, int /*thread*/) {
    const auto segment = std::ranges::find_if(
        batch.segments, [&](const Segment& s) { return first < s.first + s.count; });
    const int slot = batch.rows[first].cache_index % kPageTokens;
    if (first > segment->first && slot % kBlock != 0) return;
    const int rows = std::min(kBlock - slot % kBlock, segment->first + segment->count - first);
    const int page = segment->sequence.pages[page_index_of(batch.rows[first])];
    for (int head = 0; head < shape_.kv_heads; ++head) {
      const KvCache::Place place{page, layer, head};
      const int offset = head * shape_.head_size;
      for (int i = 0; i < rows; ++i) {
        keys_.store(key[first + i] + offset, slot + i, cache_.keys(place));
        values_.store(value[first + i] + offset, slot + i, cache_.values(place));
      }
    }
  });
}

void Attention::run_wave(const Batch& batch, const Buffers& buffers) {
  const int tasks = static_cast<int>(wave_.size());
  context_.pool.run(tasks,
                    [&](int task, int thread) { attend_to_page(batch, task, buffers, thread); });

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

void Attention::attend_to_page(const Batch& batch, int index, const Buffers& buffers, int thread) {
  const Task& task = wave_[index];
  Scratch& scratch = scratch_[thread];
  const int queries = task.rows * group_;
  const int tokens = visible_tokens(batch.rows[task.first_row + task.rows - 1], task.page_index);
  for (int query = 0; query < queries; ++query) {
    const int row = task.first_row + query / group_;
    const int head = head_of(task, query);
    scratch.inputs[query] = prepared_queries_.width() > 0 ? prepared_queries_[index_of(row, head)]
                                                          : query_at(buffers, row, head);
    scratch.outputs[query] = scratch.scores[query];
  }
  const auto product = [&](const std::byte* data, const std::byte* next) {
    return KvProduct{.data = data,
                     .first = task.unseen,
                     .end = tokens,
                     .rows = queries,
                     .inputs = scratch.inputs.data(),
                     .outputs = scratch.outputs.data(),
                     .scratch = scratch.narrowed_rows.data(),
                     .next = next};
  };
  keys_.multiply(product(cache_.keys(task.place), cache_.values(task.place)));

  for (int query = 0; query < queries; ++query) {
    float* scores = scratch.scores[query];
    const int visible =
        visible_tokens(batch.rows[task.first_row + query / group_], task.page_index);
    if (buffers.scores != nullptr) {
      std::copy_n(scores, visible,
                  (*buffers.scores)[head_of(task, query)] + task.page_index * kPageTokens);
    }
    partial_softmax_[task.first_partial + query] = soften(scores, task, visible, tokens);
    scratch.inputs[query] = scores;
    scratch.outputs[query] = partials_[task.first_partial + query];
  }
  // Threads mostly claim tasks in turn.
  const int next = index + context_.pool.size();
  values_.multiply(product(cache_.values(task.place),
                           next < std::ssize(wave_) ? cache_.keys(wave_[next].place) : nullptr));
}

// Turns one query's scores into weights. It sees `visible` of the task's `tokens`.
Attention::Softmax Attention::soften(float* scores, const Task& task, int visible,
                                     int tokens) const {
  const int seen = visible - task.unseen;
  const float top = context_.kernels.maximum(scores + task.unseen, seen);
  const float total =
      context_.kernels.exponentiate(scores + task.unseen, top, score_scale(shape_), seen);
  // Weights of zero leave the sum exactly as it was, since stored values saturate.
  std::fill_n(scores, task.unseen, 0.0F);
  std::fill(scores + visible, scores + round_up(tokens, kBlock), 0.0F);
  return {top, total};
}

void Attention::merge(const Batch& batch, const Task& task, const Buffers& buffers) {
  const Kernels& kernels = context_.kernels;
  const int size = shape_.head_size;
  const int width = values_.sum_width();
  const bool last_page = task.page_index == page_index_of(batch.rows[task.first_row]);
  for (int query = 0; query < task.rows * group_; ++query) {
    const int row = task.first_row + query / group_;
    const int head = head_of(task, query);
    float* out = buffers.out[row] + head * size;
    float* sum = width > size ? wide_sums_[index_of(row, head)] : out;
    const float* partial = partials_[task.first_partial + query];
    const Softmax& page = partial_softmax_[task.first_partial + query];
    Softmax& merged = merged_softmax_[index_of(row, head)];
    if (task.first_page) {
      merged = page;
      std::copy_n(partial, width, sum);
    } else {
      std::array<float, kLanes> shares{merged.top, page.top};
      merged.top = std::max(merged.top, page.top);
      kernels.exponentiate(shares.data(), merged.top, score_scale(shape_), kLanes);
      merged.total = merged.total * shares[0] + page.total * shares[1];
      kernels.blend(sum, shares[0], partial, shares[1], width);
    }
    if (!last_page) continue;
    values_.finish(sum);
    kernels.scale(sum, 1 / merged.total, nullptr, size, out);
    if (shape_.gated) kernels.sigmoid_gate(out, query_at(buffers, row, head) + size, size, out);
  }
}

}  // namespace headrace::backend::cpu
