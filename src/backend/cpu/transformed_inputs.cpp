// A row has a lane to itself and no operation is fused, so its bits depend neither on the other
// rows nor on the instruction set.
#include "backend/cpu/transformed_inputs.h"

#include <algorithm>
#include <array>
#include <cassert>

namespace headrace::backend::cpu {
namespace {

using quant::InputTransform;

// The compiler's portable vector, which maps onto the baseline of every CPU.
using Four = float __attribute__((vector_size(16)));

// The columns of one task: whole groups and whole blocks, which stay in the first-level cache.
constexpr int kStretch = 2 * InputTransform::kMaxGroup;

void rotate(const InputTransform& transform, int first, int count, Four* values) {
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

}  // namespace

void TransformedInputs::reserve() {
  if (blocks_) return;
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
    if (first < batch.columns) run(batch, first, std::min(kStretch, batch.columns - first));
  });
  batches_.clear();
  answered_ = 0;
  free_ = (*blocks_)[0];
}

void TransformedInputs::run(const Batch& batch, int first, int count) const {
  const InputTransform& transform = *batch.transform;
  std::array<Four, kStretch> values;
  for (int i = 0; i < count; ++i) {
    const int column = transform.order.empty() ? first + i : transform.order[first + i];
    values[i] =
        Four{batch.in[0][column], batch.in[1][column], batch.in[2][column], batch.in[3][column]};
    if (!transform.gains.empty()) values[i] *= transform.gains[first + i];
  }
  if (transform.rounds > 0) rotate(transform, first, count, values.data());

  std::array<float, kStretch> row;
  for (int lane = 0; lane < batch.rows; ++lane) {
    for (int i = 0; i < count; ++i) row[i] = values[i][lane];
    context_.kernels.quantise(row.data(), count / kBlock, batch.out[lane] + first / kBlock);
  }
}

}  // namespace headrace::backend::cpu
