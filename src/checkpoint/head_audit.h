// Finds the faults of a draft head that its names and shapes do not show.
#pragma once

#include <span>

#include "checkpoint/stored_tensor.h"
#include "checkpoint/tensors.h"

namespace headrace::checkpoint {

// Throws if a matrix, which lies in `tensors`, is all zeros or is not finite. It reads a sample of
// a fixed size from each, and from all the experts together.
void audit_matrices(const DraftHeadTensors& head, std::span<const StoredTensor> tensors);

}  // namespace headrace::checkpoint
