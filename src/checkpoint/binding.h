#pragma once

#include "checkpoint/config.h"
#include "checkpoint/dialect.h"
#include "checkpoint/tensor_table.h"
#include "checkpoint/tensors.h"

namespace headrace::checkpoint {

// Gives every tensor of the table its role. Throws if one is missing, misshapen or left over.
DecoderTensors bind_tensors(const Config& config, const Dialect& dialect, TensorTable& table);

}  // namespace headrace::checkpoint
