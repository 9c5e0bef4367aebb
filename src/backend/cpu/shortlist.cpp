#include "backend/cpu/shortlist.h"

#include <algorithm>

namespace headrace::backend::cpu {
namespace {

// Finite, since the sampler takes an infinite logit for damage.
constexpr float kUnlisted = -1e4F;
constexpr int kEntriesPerTask = 4 * kLanes;

}  // namespace

Shortlist::Shortlist(const Context& context, WeightStore& weights, MatrixId head, int slots)
    : context_(context),
      weights_(weights),
      head_(head),
      copies_(weights.add_blank(head, slots)),
      tokens_(slots),
      listed_logits_(context.workspace,
                     std::min(context.capacity.sequences, context.capacity.logit_rows), slots) {}

void Shortlist::enlist(std::span<const ShortlistEntry> entries) {
  const int count = static_cast<int>(entries.size());
  context_.pool.run(divide_up(count, kEntriesPerTask), [&](int task, int /*thread*/) {
    const int first = task * kEntriesPerTask;
    for (const auto [slot, token] :
         entries.subspan(first, std::min(kEntriesPerTask, count - first))) {
      weights_.copy_row(head_, token, copies_, slot);
      tokens_[slot] = token;
    }
  });
}

void Shortlist::logits(const Products& products, const Operand& in, int rows,
                       const Buffer& logits) const {
  const Products::Output output{{copies_, {}}, &listed_logits_};
  products.multiply(in, rows, {&output, 1});
  context_.pool.run(rows, [&](int row, int /*thread*/) {
    std::fill_n(logits[row], logits.width(), kUnlisted);
    for (const float* logit = listed_logits_[row]; const Token token : tokens_) {
      logits[row][token] = *logit++;
    }
  });
}

}  // namespace headrace::backend::cpu
