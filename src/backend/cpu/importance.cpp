#include "backend/cpu/importance.h"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace headrace::backend::cpu {

Importance::Importance(const Context& context)
    : context_(context),
      shape_(context.architecture.attention),
      scores_(context.workspace, context.capacity.weighed_tokens > 0 ? shape_.query_heads : 0,
              context.capacity.weighed_tokens),
      pooled_(context.workspace, context.capacity.weighed_tokens > 0 ? shape_.query_heads : 0,
              context.capacity.weighed_tokens) {}

void Importance::raise(std::span<float> importance) const {
  const int tokens = static_cast<int>(importance.size());
  assert(tokens <= scores_.width());
  context_.pool.run(shape_.query_heads, [&](int head, int /*thread*/) { pool_head(head, tokens); });
  for (int head = 0; head < shape_.query_heads; ++head) {
    const float* pooled = pooled_[head];
    for (int i = 0; i < tokens; ++i) importance[i] = std::max(importance[i], pooled[i]);
  }
}

void Importance::pool_head(int head, int tokens) const {
  const Kernels& kernels = context_.kernels;
  float* weights = scores_[head];
  const float scale = 1 / std::sqrt(static_cast<float>(shape_.head_size));
  const float total =
      kernels.exponentiate(weights, kernels.maximum(weights, tokens), scale, tokens);

  float* pooled = pooled_[head];
  std::fill_n(pooled, tokens, 0.0F);
  const float share = 1 / (total * (2 * kImportanceReach + 1));
  for (int shift = -kImportanceReach; shift <= kImportanceReach; ++shift) {
    const int count = tokens - std::abs(shift);
    if (count <= 0) continue;
    kernels.blend(pooled + std::max(-shift, 0), 1, weights + std::max(shift, 0), share, count);
  }
}

}  // namespace headrace::backend::cpu
