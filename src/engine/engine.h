#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "base/error.h"
#include "checkpoint/architecture.h"
#include "checkpoint/tensors.h"
#include "engine/request.h"

namespace headrace::engine {

inline constexpr int kMaxThreads = 512;
inline constexpr int kMaxParallel = 256;
inline constexpr int kMaxChunk = 8192;
inline constexpr int kMaxWaiting = 1024;

// None of these changes a reply's bits.
struct Options {
  int threads = 0;              // 0: one for each usable core.
  std::string instruction_set;  // "avx512-vnni", "avx512", "avx2" or "reference"; empty: the best.
  int context = 0;              // The window in tokens. 0: the model's, or as much of it as fits.
  int parallel = 4;             // Requests that run at once; they share the window's KV pages.
  int chunk = 512;              // The most rows in one step.
  int token_count = 0;          // Ids from here up are padding and never sampled. 0: none is.
};

struct Description {
  std::string backend;  // For people, such as "cpu (avx2, 2 threads)".
  int threads = 0;
  int context = 0;
  int vocabulary = 0;  // A prompt may hold any id below this.
  std::uint64_t weight_bytes = 0;
  std::uint64_t step_bytes = 0;  // Weights and state that decoding one token moves, as stored.
  std::uint64_t kv_bytes_per_token = 0;
};

class PromptTooLong : public Error {
 public:
  PromptTooLong(int prompt_tokens, int window)
      : Error(fmt::format("prompt is too long: {} tokens > {} maximum", prompt_tokens, window)),
        tokens(prompt_tokens),
        context(window) {}

  int tokens;
  int context;
};

class QueueFull : public Error {
 public:
  using Error::Error;
};

// Cancels a request from any thread. It ends within one step, and its listener still hears how.
class Ticket {
 public:
  void cancel() const { cancelled_->store(true); }
  bool cancelled() const { return cancelled_->load(); }

 private:
  std::shared_ptr<std::atomic<bool>> cancelled_ = std::make_shared<std::atomic<bool>>(false);
};

// A loaded model and the thread that runs its requests together, step by step.
class Engine {
 public:
  // Loads the weights, showing progress. Throws an Error if the options or the memory forbid it.
  Engine(const checkpoint::Architecture& architecture, const checkpoint::DecoderTensors& tensors,
         const Options& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  // Cancels whatever is unfinished.
  ~Engine();

  const Description& description() const;

  // Safe from any thread. Throws PromptTooLong, QueueFull, or an Error for an empty prompt or an id
  // outside the vocabulary; then the listener is never called.
  Ticket submit(Request request, std::shared_ptr<Listener> listener);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace headrace::engine
