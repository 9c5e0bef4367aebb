#pragma once

#include <string>

#include "checkpoint/config.h"
#include "checkpoint/gguf.h"

namespace headrace::checkpoint {

// The tensors have a say too: in the rows of the embedding, and in which blocks are a draft head.
Config read_gguf_config(const Gguf& gguf);

// The key that promises a draft head, or nothing. `config` was read from `gguf`.
std::string find_head_declaration(const Gguf& gguf, const Config& config);

}  // namespace headrace::checkpoint
