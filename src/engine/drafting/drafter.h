// A drafter guesses a reply's next tokens. A guess is kept only if the model then chooses the same
// token itself, so a drafter may be as wrong as it likes.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/stream.h"

namespace headrace::engine {

struct Draft {
  Token token = 0;
  float confidence = 0;  // From 0 to 1. It need only rise with the chance of being right.
};

// What a step added to a stream. Its job has already taken the results.
struct Progress {
  const Stream* stream = nullptr;
  std::span<const float> hidden;  // Of the last rows computed, as many as wanted it.
  std::optional<int> sample;      // Which of the step's samples chose the job's last token.
};

class Drafter {
 public:
  virtual ~Drafter() = default;

  // The stream starts from its first token, in a slot that another may have had.
  virtual void start(const Stream& stream) = 0;

  // If a row wants its hidden state, so must the rows after it.
  virtual bool wants_hidden(const Stream& /*stream*/, int /*index*/) const { return false; }

  // Straight after a step. It may launch steps of its own.
  virtual void observe(std::span<const Progress> /*progress*/) {}

  // For each stream, the token to follow its job's drafts, which are all this drafter's own.
  virtual void extend(std::span<const Stream* const> streams,
                      std::span<std::optional<Draft>> drafts) = 0;

  // Its drafts are of no use to the stream, so it should spend nothing on it between calls of
  // extend.
  virtual void rest(const Stream& /*stream*/, bool /*resting*/) {}
};

// The cheapest first, since a later one is asked only if it is expected to do better.
using Drafters = std::vector<std::unique_ptr<Drafter>>;

}  // namespace headrace::engine
