// Rows that come together each take a lane of a vector, and a lone row spreads its pairs over the
// lanes. The operations on a value are the same and none is fused, so a row's bits depend neither
// on the other rows nor on the instruction set.
#include "backend/cpu/transformed_inputs.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>
#include <numeric>
#include <utility>

namespace headrace::backend::cpu {
namespace {

using quant::InputTransform;

// The compiler's portable vector, which maps onto the baseline of every CPU.
using Four = float __attribute__((vector_size(16)));

// The columns of one task: whole groups and whole blocks, which stay in the first-level cache.
constexpr int kStretch = 2 * InputTransform::kMaxGroup;

void rotate_together(const InputTransform& transform, int first, int count, Four* values) {
  const std::size_t start = std::size_t{1} * first * transform.rounds;
  const std::uint8_t* pair = transform.pairs.data() + start;
  const InputTransform::Turn* turn = transform.turns.data() + start / 2;
  const int turns = transform.rounds * transform.group / 2;
  for (Four* group = values; group < values + count; group += transform.group) {
#pragma GCC unroll 4
    for (int i = 0; i < turns; ++i, ++turn, pair += 2) {
      Four& one = group[pair[0]];
      Four& other = group[pair[1]];
      const auto [cosine, sine] = *turn;
      const Four turned = one * cosine + other * sine;
      other = other * cosine - one * sine;
      one = turned;
    }
  }
}

// A lone row's round gathers four pairs, and stores their first members and then their second ones
// side by side, because to scatter them back costs as much again. For each group, this lists where
// each round finds its members, and at last where each column has got to.
std::vector<std::uint8_t> find_sources(const InputTransform& transform) {
  std::vector<std::uint8_t> sources;
  std::vector<std::uint8_t> places(transform.group);
  for (auto pair = transform.pairs.begin(); pair != transform.pairs.end();) {
    std::iota(places.begin(), places.end(), 0);
    for (int round = 0; round < transform.rounds; ++round) {
      for (int i = 0; i < transform.group; ++i, ++pair) {
        sources.push_back(std::exchange(places[*pair], i / 8 * 8 + i % 2 * 4 + i % 8 / 2));
      }
    }
    sources.insert(sources.end(), places.begin(), places.end());
  }
  sources.shrink_to_fit();
  return sources;
}

void rotate_alone(const InputTransform& transform, const std::uint8_t* from, int first, int count,
                  float* values) {
  const int size = transform.group;
  from += std::size_t{1} * first * (transform.rounds + 1);
  const InputTransform::Turn* turn =
      &transform.turns[std::size_t{1} * first * transform.rounds / 2];
  std::array<std::array<float, InputTransform::kMaxGroup>, 2> spare;
  for (float* group = values; group < values + count; group += size) {
    const float* in = group;
    for (int round = 0; round < transform.rounds; ++round) {
      float* const out = spare[round % 2].data();
      for (int i = 0; i < size; i += 8, turn += 4, from += 8) {
        const Four one{in[from[0]], in[from[2]], in[from[4]], in[from[6]]};
        const Four other{in[from[1]], in[from[3]], in[from[5]], in[from[7]]};
        Four low, high;
        std::memcpy(&low, turn, sizeof low);
        std::memcpy(&high, turn + 2, sizeof high);
        const Four cosine{low[0], low[2], high[0], high[2]};
        const Four sine{low[1], low[3], high[1], high[3]};
        const Four firsts = one * cosine + other * sine;
        const Four seconds = other * cosine - one * sine;
        std::memcpy(out + i, &firsts, sizeof firsts);
        std::memcpy(out + i + 4, &seconds, sizeof seconds);
      }
      in = out;
    }
    for (int i = 0; i < size; ++i) group[i] = in[*from++];
  }
}

}  // namespace

void TransformedInputs::add(const InputTransform& transform) {
  if (!blocks_) reserve();
  if (transform.group < 8 || sources_.contains(&transform)) return;
  table_bytes_ += (sources_[&transform] = find_sources(transform)).size();
}

void TransformedInputs::reserve() {
  const checkpoint::Architecture& model = context_.architecture;
  const int experts = model.experts_used + 1;
  const int widest =
      std::max({kMostProjections * model.hidden, 2 * experts * model.hidden,
                experts * std::max(model.ffn, model.shared_ffn),
                model.attention.query_heads * model.attention.head_size, model.delta.values()});
  blocks_.emplace(context_.workspace, context_.capacity.rows, widest);
  free_ = (*blocks_)[0];
  latest_.resize(std::size_t{1} * context_.capacity.rows * experts);
  latest_rows_.reserve(latest_.size());
  answers_.resize(kMostProjections * latest_.size());
  batches_.reserve(answers_.size());
}

TransformedRows TransformedInputs::request(const Matrix& matrix, const Buffer& in,
                                           std::span<const int> rows) {
  if (!matrix.transform) return {};
  for (const int row : rows) {
    answers_[answered_++] = place(*matrix.transform, matrix.panels.columns, in, row);
  }
  return std::span(answers_).first(answered_).last(rows.size());
}

const ActivationBlock* TransformedInputs::place(const InputTransform& transform, int columns,
                                                const Buffer& in, int row) {
  const bool fresh = batches_.empty() || batches_.back().transform != &transform;
  if (fresh) {
    for (const int earlier : latest_rows_) latest_[earlier] = nullptr;
    latest_rows_.clear();
  }
  if (latest_[row] != nullptr) return latest_[row];

  if (fresh || batches_.back().rows == kBatchRows) {
    // Spare lanes repeat the first row.
    batches_.push_back({&transform, columns, 0, {in[row], in[row], in[row], in[row]}, {}});
  }
  Batch& batch = batches_.back();
  batch.in[batch.rows] = in[row];
  batch.out[batch.rows++] = latest_[row] = free_;
  latest_rows_.push_back(row);
  free_ += columns / kBlock;
  assert(free_ <= (*blocks_)[context_.capacity.rows]);
  return latest_[row];
}

void TransformedInputs::run() {
  if (batches_.empty()) return;
  const int widest = std::ranges::max(batches_, {}, &Batch::columns).columns;
  const int stretches = divide_up(widest, kStretch);
  context_.pool.run(static_cast<int>(batches_.size()) * stretches, [&](int task, int /*thread*/) {
    const Batch& batch = batches_[task / stretches];
    const int first = task % stretches * kStretch;
    const int count = std::min(kStretch, batch.columns - first);
    if (count <= 0) return;
    if (batch.rows == 1 && sources_.contains(batch.transform))
      return run_alone(batch, first, count);
    run_together(batch, first, count);
  });
  batches_.clear();
  answered_ = 0;
  free_ = (*blocks_)[0];
}

void TransformedInputs::run_alone(const Batch& batch, int first, int count) const {
  const InputTransform& transform = *batch.transform;
  assert(transform.order.empty() && !transform.gains.empty());
  std::array<float, kStretch> row;
  context_.kernels.scale(batch.in[0] + first, 1, &transform.gains[first], count, row.data());
  rotate_alone(transform, sources_.at(&transform).data(), first, count, row.data());
  context_.kernels.quantise(row.data(), count / kBlock, batch.out[0] + first / kBlock);
}

void TransformedInputs::run_together(const Batch& batch, int first, int count) const {
  const InputTransform& transform = *batch.transform;
  std::array<Four, kStretch> values;
  for (int i = 0; i < count; ++i) {
    const int column = transform.order.empty() ? first + i : transform.order[first + i];
    values[i] =
        Four{batch.in[0][column], batch.in[1][column], batch.in[2][column], batch.in[3][column]};
    if (!transform.gains.empty()) values[i] *= transform.gains[first + i];
  }
  if (transform.rounds > 0) rotate_together(transform, first, count, values.data());

  std::array<float, kStretch> row;
  for (int lane = 0; lane < batch.rows; ++lane) {
    for (int i = 0; i < count; ++i) row[i] = values[i][lane];
    context_.kernels.quantise(row.data(), count / kBlock, batch.out[lane] + first / kBlock);
  }
}

}  // namespace headrace::backend::cpu
