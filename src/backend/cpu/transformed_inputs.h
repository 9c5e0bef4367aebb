// The inputs of matrices that have a quant::InputTransform. A step first asks for the rows that it
// needs, and then has them all made in one job.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/cpu/context.h"
#include "quant/input_transform.h"

namespace headrace::backend::cpu {

using TransformedRows = std::span<const ActivationBlock* const>;

// A delta layer has the most projections of one input.
inline constexpr int kMostProjections = 4;

class TransformedInputs {
 public:
  explicit TransformedInputs(const Context& context) : context_(context) {}

  // Before any request. A model with no transform takes no memory.
  void add(const quant::InputTransform& transform);
  std::uint64_t table_bytes() const { return table_bytes_; }

  // Where the matrix's input for each of the rows will be after the next run(); nothing if the
  // matrix has no transform. Neighbouring requests that share a transform share their results, as
  // ParoQuant's experts do.
  TransformedRows request(const Matrix& matrix, const Buffer& in, std::span<const int> rows);

  // The results stay valid until the next request.
  void run();

 private:
  static constexpr int kBatchRows = 4;

  // Rows that go through a transform together, one in each lane of a vector.
  struct Batch {
    const quant::InputTransform* transform;
    int columns;
    int rows;
    const float* in[kBatchRows];
    ActivationBlock* out[kBatchRows];
  };

  void reserve();
  const ActivationBlock* place(const quant::InputTransform& transform, int columns,
                               const Buffer& in, int row);
  void run_together(const Batch& batch, int first, int count) const;
  void run_alone(const Batch& batch, int first, int count) const;

  const Context& context_;
  // For rotating a lone row: where each round finds the members of its pairs.
  std::unordered_map<const quant::InputTransform*, std::vector<std::uint8_t>> sources_;
  std::uint64_t table_bytes_ = 0;
  std::optional<BlockBuffer> blocks_;
  ActivationBlock* free_ = nullptr;
  std::vector<ActivationBlock*> latest_;  // The latest transform's result for each row, or null.
  std::vector<int> latest_rows_;          // Those that have one.
  std::vector<Batch> batches_;
  std::vector<const ActivationBlock*> answers_;  // To the requests, one after another.
  std::size_t answered_ = 0;
};

}  // namespace headrace::backend::cpu
