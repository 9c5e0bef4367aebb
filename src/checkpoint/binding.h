#pragma once

#include <functional>

#include "checkpoint/config.h"
#include "checkpoint/dialect.h"
#include "checkpoint/head_dialect.h"
#include "checkpoint/tensor_table.h"
#include "checkpoint/tensors.h"

namespace headrace::checkpoint {

// Gives every tensor of the table its role. Throws if one is missing, misshapen or left over.
DecoderTensors bind_tensors(const Config& config, const Dialect& dialect, TensorTable& table,
                            Findings& warnings);

// Whether a hybrid's tensors are laid out as transformers saves them, with w in place of 1 + w.
bool has_raw_layout(const Config& config, const Dialect& dialect, const TensorTable& table);

// Is told of each norm that holds only zeros.
using OnZeros = std::function<void(const StoredTensor& norm)>;

// Throws if a tensor is missing or misshapen. The norms come as they are stored.
DraftHeadTensors bind_draft_head(const Config& config, const HeadDialect& dialect,
                                 TensorTable& table, const OnZeros& on_zeros);

}  // namespace headrace::checkpoint
