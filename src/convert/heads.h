// Moves a draft head from one packaging to another.
#pragma once

#include <filesystem>
#include <vector>

#include "checkpoint/draft_head.h"
#include "convert/layout.h"

namespace headrace::convert {

// Not model*.safetensors: mlx-lm reads all of those, and one release of it adds 1 to the model's
// norms again if it sees a head.
inline constexpr const char* kHeadFile = "mtp.safetensors";

bool is_from_gguf(const checkpoint::DraftHead& head);
bool is_quantised(const checkpoint::DraftHead& head);

// The stored matrices as they are, under the style's names and with its kind of norms. Safetensors
// cannot hold a GGUF's blocks, so those are widened to BF16.
std::vector<Tensor> repackage(const checkpoint::DraftHead& head, HeadStyle style);

// Throws an Error unless what was written reads back as the same head.
void require_same_head(const checkpoint::DraftHead& written, const checkpoint::DraftHead& original);

}  // namespace headrace::convert
