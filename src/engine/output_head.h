#pragma once

#include <memory>
#include <span>

#include "backend/backend.h"
#include "engine/options.h"

namespace headrace::engine {

// Turns hidden states into logits with no other part of a model in memory.
class OutputHead {
 public:
  // `matrix` may be any run of a head's rows.
  OutputHead(const checkpoint::Architecture& architecture, const quant::EncodedMatrix& matrix,
             int most_rows, const Options& options);

  void run(std::span<const float> hidden) const;
  std::span<const float> logits(int row) const { return backend_->logits(row); }

 private:
  int width_;
  std::unique_ptr<backend::Backend> backend_;
  backend::MatrixId matrix_;
};

// The same on a backend that holds a whole model. `hidden` has rows of `width` floats.
void run_head(backend::Backend& backend, backend::MatrixId head, std::span<const float> hidden,
              int width);

}  // namespace headrace::engine
