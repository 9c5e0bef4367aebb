// Gives a model's tensors the names and the conventions that MLX has for them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "convert/output.h"
#include "convert/sensitivity.h"

namespace headrace::convert {

// A matrix that may be quantised, or a stack of them.
struct Module {
  std::string name;
  std::vector<checkpoint::Matrix> parts;
  bool stacked = false;
  std::optional<Role> role = {};  // None for the embedding and the output head.
  int layer = 0;
  Sensitivity sensitivity = {};
  std::optional<Format> format = {};  // Until it is chosen.

  int columns() const { return parts[0].columns; }
  std::uint64_t weights() const { return parts.size() * parts[0].rows * columns(); }
};

struct Layout {
  std::vector<Module> modules;
  std::vector<Tensor> kept;  // Never quantised.

  std::uint64_t weights() const;
};

// Plain weights keep their bits, and others become BF16.
Tensor plain_tensor(const std::string& module, std::vector<checkpoint::Matrix> parts, bool stacked);

// `stored` are the tensors of the model's files. The embedding is the first module.
Layout lay_out_decoder(const checkpoint::Checkpoint& checkpoint,
                       std::span<const checkpoint::StoredTensor> stored);

// How a checkpoint holds a draft head.
struct HeadStyle {
  bool mlx = true;  // Else as transformers would save it, with w in place of 1 + w.

  std::string prefix() const { return mlx ? "language_model.mtp." : "mtp."; }
  std::string maker() const { return mlx ? "mlx" : "pt"; }
};

Layout lay_out_head(const checkpoint::DraftHeadTensors& head, HeadStyle style, quant::Scalar type);

// The head's seven norms, named as they are after the prefix, in that style.
std::vector<std::pair<std::string, checkpoint::Vector>> head_norms(
    const checkpoint::DraftHeadTensors& head, HeadStyle style);

std::vector<Tensor> vision_tower(std::span<const checkpoint::StoredTensor> stored);

// Each module needs a format. The layout must outlive the tensors.
std::vector<Tensor> tensors_of(const Layout& layout, const Quantiser& quantiser);

}  // namespace headrace::convert
