// What the parts of the CPU backend share.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "backend/backend.h"
#include "backend/cpu/buffer.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/weight_store.h"
#include "base/thread_pool.h"

namespace headrace::backend::cpu {

struct Context {
  const checkpoint::Architecture& architecture;
  Capacity capacity;
  const Kernels& kernels;
  ThreadPool& pool;
  const WeightStore& weights;
  Workspace& workspace;

  // out = x / sqrt(mean(x^2) + epsilon) * gain.
  void normalise(const float* x, const float* gain, int size, float* out) const {
    const float mean = kernels.sum_squares(x, size) / static_cast<float>(size);
    kernels.scale(x, 1 / std::sqrt(mean + architecture.norm_epsilon), gain, size, out);
  }

  void add(float* y, const float* x, int size) const { kernels.blend(y, 1, x, 1, size); }

  // For light work on each row: a few rows are not worth waking another thread for.
  template <class Work>
  void for_rows(int rows, const Work& work) const {
    constexpr int kRowsPerTask = 4;
    pool.run(divide_up(rows, kRowsPerTask), [&](int task, int thread) {
      const int end = std::min(rows, (task + 1) * kRowsPerTask);
      for (int row = task * kRowsPerTask; row < end; ++row) work(row, thread);
    });
  }

  int layers(checkpoint::Mixer kind) const {
    return static_cast<int>(std::ranges::count(architecture.layers, kind));
  }
};

// One sequence's rows in the step.
struct Segment {
  Sequence sequence;
  int first = 0;
  int count = 0;
  int tentative = 0;  // How many of the last are.
};

struct Batch {
  std::span<const Row> rows;
  std::span<const Segment> segments;
};

}  // namespace headrace::backend::cpu
