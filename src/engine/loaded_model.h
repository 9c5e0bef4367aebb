#pragma once

#include <memory>

#include "backend/backend.h"
#include "engine/options.h"
#include "model/decoder.h"

namespace headrace::engine {

// What steps may use of a loaded model.
struct Limits {
  backend::Capacity capacity;
  int kv_pages = 0;
  int vocabulary = 0;
  int token_count = 0;
};

// A decoder on the backend that the options choose, with its memory planned and its weights loaded.
class LoadedModel {
 public:
  LoadedModel(const checkpoint::Architecture& architecture,
              const checkpoint::DecoderTensors& tensors, const Options& options);

  backend::Backend& backend() { return *backend_; }
  const model::Decoder& decoder() const { return decoder_; }
  const Limits& limits() const { return limits_; }
  const Description& description() const { return description_; }

 private:
  Limits limits_;
  int threads_;
  std::unique_ptr<backend::Backend> backend_;
  model::Decoder decoder_;
  Description description_;
};

}  // namespace headrace::engine
