#include "engine/loaded_model.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/progress.h"
#include "base/system.h"
#include "engine/memory_plan.h"

namespace headrace::engine {
namespace {

// Scoring a prompt takes logits for every row, and a row of them is a megabyte.
constexpr int kScoredRows = 48;

Limits limits_for(const checkpoint::Architecture& architecture, const Options& options) {
  const int rows = in_range("the chunk size", options.chunk, 1, kMaxChunk);
  const int sequences =
      in_range("the number of parallel requests", options.parallel, 1, kMaxParallel);
  const int vocabulary = architecture.vocabulary;
  return {.capacity = {.rows = rows,
                       .logit_rows = std::min(rows, std::max(sequences, kScoredRows)),
                       .sequences = sequences},
          .vocabulary = vocabulary,
          .token_count =
              options.token_count > 0 ? std::min(options.token_count, vocabulary) : vocabulary};
}

int threads_for(const Options& options) {
  const int threads = in_range("the number of threads", options.threads, 0, kMaxThreads);
  return threads > 0 ? threads : std::min(usable_cores(), kMaxThreads);
}

}  // namespace

LoadedModel::LoadedModel(const checkpoint::Architecture& architecture,
                         const checkpoint::DecoderTensors& tensors, const Options& options)
    : limits_(limits_for(architecture, options)),
      threads_(threads_for(options)),
      backend_(backend::cpu::make_backend(architecture, limits_.capacity,
                                          backend::cpu::find_kernels(options.instruction_set),
                                          threads_)),
      decoder_(architecture, tensors, *backend_) {
  const backend::Footprint footprint = backend_->footprint();
  const MemoryPlan plan =
      plan_memory({.footprint = footprint,
                   .sequences = limits_.capacity.sequences,
                   .model_context = std::min(architecture.context, kMaxContext),
                   .asked_context = in_range("the window", options.context, 0, kMaxContext)},
                  available_memory());
  limits_.kv_pages = plan.kv_pages;
  description_ = {.backend = backend_->name(),
                  .threads = threads_,
                  .context = plan.context,
                  .vocabulary = architecture.vocabulary,
                  .weight_bytes = footprint.weights,
                  .step_bytes = decoder_.weights().step_bytes,
                  .kv_bytes_per_token = footprint.kv_page / backend::kPageTokens};

  ProgressBar bar("loading", decoder_.weights().stored_bytes);
  backend_->load(plan.kv_pages, [&](std::uint64_t done) { bar.update(done); });
}

}  // namespace headrace::engine
