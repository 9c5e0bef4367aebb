#pragma once

#include <cstddef>

#include "backend/cpu/layout.h"
#include "base/memory.h"

namespace headrace::backend::cpu {

// Hands out the memory that steps work in, and counts it for the plan.
class Workspace {
 public:
  Pages take(std::size_t bytes) {
    bytes_ += bytes;
    return Pages(bytes);
  }
  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

// Rows of floats. Each has room for whole blocks past its width, so a kernel may write whole
// panels.
class Buffer {
 public:
  Buffer() = default;
  // The extra cache line keeps the rows of a tile out of each other's cache sets.
  Buffer(Workspace& workspace, int rows, int width)
      : width_(width),
        stride_(round_up(width, kBlock) + kLanes),
        memory_(workspace.take(sizeof(float) * rows * stride_)) {}

  int width() const { return width_; }
  float* operator[](int row) const { return memory_.data<float>() + row * stride_; }

 private:
  int width_ = 0;
  std::size_t stride_ = 0;
  Pages memory_;
};

// Rows of activations quantised to int8.
class BlockBuffer {
 public:
  BlockBuffer(Workspace& workspace, int rows, int width)
      : stride_(divide_up(width, kBlock)),
        memory_(workspace.take(sizeof(ActivationBlock) * rows * stride_)) {}

  ActivationBlock* operator[](int row) const {
    return memory_.data<ActivationBlock>() + row * stride_;
  }

 private:
  std::size_t stride_;
  Pages memory_;
};

// A matrix's input in both forms: plain weights take the floats, and quantised ones the blocks.
struct Operand {
  const Buffer& floats;
  const BlockBuffer& blocks;
};

}  // namespace headrace::backend::cpu
