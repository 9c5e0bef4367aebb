#pragma once

#include "checkpoint/config.h"
#include "checkpoint/gguf.h"

namespace headrace::checkpoint {

// The tensors have a say too: in the rows of the embedding, and in which blocks are a draft head.
Config read_gguf_config(const Gguf& gguf);

}  // namespace headrace::checkpoint
