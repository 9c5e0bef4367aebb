// Describes files before they are written, so that their size is known and nothing is held whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/safetensors_header.h"
#include "checkpoint/tensors.h"

namespace headrace::convert {

// Of everything that convert writes. It rises when a reader would have to tell the difference.
inline constexpr int kFormatVersion = 1;

using Sink = std::function<void(std::span<const std::byte> piece)>;
using Content = std::function<void(const Sink& sink)>;

struct Tensor {
  std::string name;
  std::string type;
  checkpoint::Shape shape;
  Content content;  // Called once, and after that of a wider tensor before it in its file.
  std::uint64_t bytes = 0;
};

struct FilePlan {
  std::filesystem::path name;
  std::uint64_t bytes = 0;
  Content content;
  std::vector<Tensor> tensors = {};  // For the index, without their content.
};

std::string type_name(quant::Scalar type);
std::uint64_t bytes_of(std::span<const Tensor> tensors);

Tensor copy_tensor(std::string name, const checkpoint::StoredTensor& stored);
Tensor vector_tensor(std::string name, checkpoint::Vector values, quant::Scalar type);

// Calls `visit` on runs of rows that are small enough to hold.
void for_each_piece(const checkpoint::Matrix& matrix,
                    const std::function<void(const checkpoint::Matrix& piece)>& visit);

// `maker` is "mlx" or "pt", which other programs look for.
FilePlan safetensors_file(std::filesystem::path name, std::vector<Tensor> tensors,
                          const std::string& maker);
FilePlan copy_of_file(std::filesystem::path name, const std::filesystem::path& source);
FilePlan text_file(std::filesystem::path name, std::string text);

// Shows progress. Throws an Error if the disk fills, and Interrupted after a signal.
void write_files(const std::filesystem::path& folder, std::span<const FilePlan> files);
std::uint64_t bytes_of(std::span<const FilePlan> files);

}  // namespace headrace::convert
