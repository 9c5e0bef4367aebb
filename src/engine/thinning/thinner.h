#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "engine/options.h"
#include "engine/request.h"

namespace headrace::engine {

// Chooses which tokens of a long prompt the model reads. It works on the engine's thread, on one
// prompt at a time, in slices short enough for replies to go on between them.
class Thinner {
 public:
  struct Prompt {
    std::span<const Token> tokens;  // Valid until it has chosen, or starts on another.
    int cached = 0;                 // These have been read already.
    std::span<const TokenRange> essential;
  };

  virtual ~Thinner() = default;

  // The model's options, changed so that it shares the machine with this.
  virtual Options beside(Options options) const { return options; }

  virtual bool worthwhile(const Prompt& prompt) const = 0;

  // Drops whatever it was working on.
  virtual void start(const Prompt& prompt) = 0;
  // After the last slice: the indices to keep, rising. They include the cached tokens, the
  // essential ones and the last. If it throws, that request alone fails.
  virtual std::optional<std::vector<int>> advance() = 0;
};

}  // namespace headrace::engine
