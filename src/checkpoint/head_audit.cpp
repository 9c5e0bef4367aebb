#include "checkpoint/head_audit.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <vector>

#include "base/error.h"

namespace headrace::checkpoint {
namespace {

constexpr int kRuns = 16;
constexpr int kRunWeights = 1 << 14;

// The matrices that play one role: one, or one for each expert.
using Role = std::vector<const Matrix*>;

const StoredTensor& holder_of(const Matrix& matrix, std::span<const StoredTensor> tensors) {
  const auto found = std::ranges::find(tensors, matrix.name, &StoredTensor::name);
  assert(found != tensors.end());
  return *found;
}

// From 0 to `last`, in even steps.
int spread(int run, std::int64_t last) { return static_cast<int>(last * run / (kRuns - 1)); }

// Trained models have dead rows and dead experts, so only a whole role of zeros is a fault.
void audit(const Role& role, std::span<const StoredTensor> tensors) {
  bool all_zero = true;
  for (int run = 0; run < kRuns; ++run) {
    const Matrix& matrix = *role[spread(run, std::ssize(role) - 1)];
    const int rows = std::clamp(kRunWeights / matrix.columns, 1, matrix.rows);
    const Matrix sample = matrix.slice(spread(run, matrix.rows - rows), rows);
    for (const float weight : quant::dequantise(sample)) {
      if (!std::isfinite(weight)) {
        holder_of(matrix, tensors).reject(fmt::format("holds {}; expected finite values", weight));
      }
      all_zero = all_zero && weight == 0;
    }
  }
  if (all_zero) holder_of(*role[0], tensors).reject("holds only zeros; expected trained weights");
}

void add_roles(std::span<const SwigluTensors> blocks, std::vector<Role>& roles) {
  for (const auto part : {&SwigluTensors::gate, &SwigluTensors::up, &SwigluTensors::down}) {
    Role& role = roles.emplace_back();
    for (const SwigluTensors& block : blocks) role.push_back(&(block.*part).weight);
  }
}

}  // namespace

void audit_matrices(const DraftHeadTensors& head, std::span<const StoredTensor> tensors) {
  const auto& attention = std::get<AttentionTensors>(head.layer.mixer);
  std::vector<Role> roles = {{&head.join},
                             {&attention.query.weight},
                             {&attention.key.weight},
                             {&attention.value.weight},
                             {&attention.output.weight}};
  if (const auto* mixture = std::get_if<MixtureTensors>(&head.layer.ffn)) {
    roles.push_back({&mixture->router});
    add_roles(mixture->experts, roles);
    roles.push_back({&mixture->shared_gate});
    add_roles({&mixture->shared, 1}, roles);
  } else {
    add_roles({&std::get<SwigluTensors>(head.layer.ffn), 1}, roles);
  }
  for (const Role& role : roles) audit(role, tensors);
}

}  // namespace headrace::checkpoint
