#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "engine/cache/prefix_cache.h"
#include "engine/drafting/speculator.h"
#include "engine/limits.h"
#include "engine/stream.h"
#include "model/decoder.h"

namespace headrace::engine {

// One chunk of prompts on its way through the model, a layer at a time. A whole chunk is what makes
// a mixture's experts cheap to read, and a layer is all that a reply or a cancellation waits for.
class PromptPass {
 public:
  PromptPass(const model::Decoder& decoder, const Limits& limits, Speculator& speculator,
             PrefixCache& cache, std::span<const std::uint32_t> real_tokens);

  bool under_way() const { return !parts_.empty(); }
  // If so, its memory is in use until the pass ends.
  bool holds(const Stream& stream) const;

  // Starts a pass for the streams whose turn it is. They come oldest first, and it reorders them.
  void start(std::span<Stream*> readers);
  // Runs a layer. After the last, it reports the results.
  void advance();
  // Ends the pass if nobody is left to want it.
  void drop_if_abandoned();

 private:
  struct Part {
    Stream* stream;
    int rows = 0;
    int samples = 0;
    int hidden_rows = 0;
    Bytes before = {};  // The state at its start, for a pass that is dropped half way through.
    std::vector<std::pair<int, Bytes>> snapshots = {};  // Each after that many tokens.
  };

  void add(Stream& stream, int rows);
  void report(const backend::StepResult& result);

  const model::Decoder& decoder_;
  const Limits& limits_;
  Speculator& speculator_;
  PrefixCache& cache_;
  std::span<const std::uint32_t> real_tokens_;
  std::vector<Part> parts_;
  StepLists lists_;
  int layer_ = 0;
  std::vector<Progress> progress_;
};

}  // namespace headrace::engine
