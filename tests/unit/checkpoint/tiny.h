// Tiny checkpoints that a test can alter before it saves them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/metadata.h"
#include "checkpoint/stored_tensor.h"
#include "support/files.h"

namespace headrace::checkpoint {

struct TinyTensor {
  Shape shape;
  std::string bytes;
  std::string dtype = "F32";
  std::uint32_t gguf_type = 0;
};

// Element i is first + i / 4096, so a value says where it came from.
TinyTensor ramp(const Shape& shape, float first = 0);
TinyTensor zeros(const Shape& shape, const std::string& dtype, std::size_t element_bytes);

using TinyTensors = std::map<std::string, TinyTensor>;

// Replaces `from` with `to` in every name.
void rename(TinyTensors& tensors, std::string_view from, std::string_view to);

std::string safetensors_bytes(const TinyTensors& tensors);

// Both kinds have 300 rows, a hidden size of 64, 4 query and 2 key-value heads of 16, a width of 32
// and two layers. A hybrid's first layer is a delta layer, and a mixture has 3 experts, fused.
struct TinyHf {
  explicit TinyHf(std::string_view family);

  std::filesystem::path save(const testing::TempFolder& folder) const;
  Checkpoint open() const;

  std::map<std::string, std::string> config;  // Each value is JSON.
  TinyTensors tensors;
  std::map<std::string, std::string> files;  // Saved last, over any other of the same name.
  testing::TempFolder home;
};

struct TinyGguf {
  explicit TinyGguf(std::string_view architecture);

  std::string bytes() const;
  Checkpoint open() const;

  Metadata::Values keys;
  TinyTensors tensors;
  testing::TempFolder home;
};

// Expects `action` to throw an Error whose message has all of `words`.
void expect_refusal(const std::function<void()>& action, const std::vector<std::string>& words);

template <class Tiny>
void expect_refused(const Tiny& model, const std::vector<std::string>& words) {
  expect_refusal([&] { model.open(); }, words);
}

}  // namespace headrace::checkpoint
