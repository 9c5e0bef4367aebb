// Draft heads for the tiny checkpoints.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "checkpoint/draft_head.h"
#include "tiny.h"

namespace headrace::checkpoint {

// Of the norms before fc (embedding, hidden), then input, query, key, feed-forward and final.
using NormMeans = std::array<float, 7>;

// A copy of the model's attention layer, with raw norms. `mark` is the first value of fc.
TinyTensors tiny_head(const TinyHf& model, const std::string& prefix = "mtp.", float mark = 7);

// The same as block 2, with shifted norms.
TinyTensors tiny_head(const TinyGguf& model, float mark = 7);

// `tensors` has Hugging Face's names, after "mtp.".
void set_norm_means(TinyTensors& tensors, const NormMeans& means);
NormMeans norm_means(const DraftHeadTensors& head);

// A GGUF of those tensors alone.
std::string gguf_bytes(const TinyTensors& tensors);

DraftHead find_head(const std::filesystem::path& model, const DraftHeadOptions& options = {});

// Expects a head of tiny_head's, with that mark and the right gains.
void expect_head(const DraftHead& head, float mark = 7);
void expect_problem(const DraftHead& head, const std::vector<std::string>& words);
void expect_nothing(const DraftHead& head);

}  // namespace headrace::checkpoint
