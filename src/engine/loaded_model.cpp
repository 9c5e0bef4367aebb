#include "engine/loaded_model.h"

#include <algorithm>
#include <string>
#include <utility>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/system.h"
#include "engine/drafting/copy_drafter.h"
#include "engine/drafting/head_drafter.h"

namespace headrace::engine {
namespace {

// Scoring a prompt takes logits for every row, and a row of them is a megabyte.
constexpr int kScoredRows = 48;
// With many streams, deeper drafts than this cost more rows than they save.
constexpr int kCrowdedDepth = 3;
constexpr int kShortlist = 32768;
// Of the window that would fit without the draft head.
constexpr double kLeastWindowShare = 0.8;

DraftOptions drafts_in_force(const Options& options, bool has_head) {
  DraftOptions drafts = options.drafts;
  in_range("the most drafts in a round", drafts.most, 0, kMaxDrafts);
  in_range("the fewest drafts in a round", drafts.least, 0, kMaxDrafts);
  drafts.head = drafts.head && has_head;
  drafts.most = std::min(drafts.most, std::max(options.chunk - 1, 0));
  if (drafts.most == 0 || (!drafts.head && !drafts.copies)) return {false, false, 0, 0};
  drafts.least = std::min(drafts.least, drafts.most);
  return drafts;
}

Limits limits_for(const checkpoint::Architecture& architecture, const Options& options) {
  const int rows = in_range("the chunk size", options.chunk, 1, kMaxChunk);
  const int sequences =
      in_range("the number of parallel requests", options.parallel, 1, kMaxParallel);
  const DraftOptions& drafts = options.drafts;
  const int crowded_rows = sequences * (1 + std::clamp(kCrowdedDepth, drafts.least, drafts.most));
  const int vocabulary = architecture.vocabulary;
  return {.capacity = {.rows = rows,
                       .logit_rows =
                           std::min(rows, std::max({kScoredRows, crowded_rows, 1 + drafts.most})),
                       .sequences = sequences,
                       .tentative_rows = drafts.most,
                       .draft_head = drafts.head,
                       .kv = options.kv,
                       .weighed_tokens = options.weighs ? options.context : 0},
          .hidden = architecture.hidden,
          .vocabulary = vocabulary,
          .token_count =
              options.token_count > 0 ? std::min(options.token_count, vocabulary) : vocabulary,
          .shortlist = drafts.head ? std::min(vocabulary, kShortlist) : 0,
          .drafts = drafts};
}

}  // namespace

std::shared_ptr<ThreadPool> pool_for(const Options& options) {
  if (options.pool) return options.pool;
  const int threads = in_range("the number of threads", options.threads, 0, kMaxThreads);
  return std::make_shared<ThreadPool>(threads > 0 ? threads
                                                  : std::min(usable_cores(), kMaxThreads));
}

std::unique_ptr<backend::Backend> make_backend(const checkpoint::Architecture& architecture,
                                               const backend::Capacity& capacity,
                                               const Options& options) {
  return backend::cpu::make_backend(architecture, capacity,
                                    backend::cpu::find_kernels(options.instruction_set),
                                    pool_for(options));
}

std::unique_ptr<LoadedModel> LoadedModel::load(const checkpoint::Architecture& architecture,
                                               checkpoint::DecoderTensors tensors, Options options,
                                               std::uint64_t memory) {
  memory -= std::min(memory, options.spoken_for);
  options.drafts = drafts_in_force(options, tensors.draft_head.has_value());
  std::unique_ptr<LoadedModel> model = plan(architecture, tensors, options, memory);
  const int window = model->description_.context;
  if (window > architecture.context) {
    log::warn("the model has {} positions, so its replies will get worse past them",
              architecture.context);
  } else if (options.context == 0 && window < std::min(architecture.context, kMaxContext)) {
    log::warn("the window is {} tokens, not the model's {}: no more fits in memory", window,
              architecture.context);
  }
  ProgressBar bar("loading", model->decoder_.weights().stored_bytes);
  model->backend_->load(model->limits_.kv_pages, [&](std::uint64_t done) { bar.update(done); });
  return model;
}

Preview LoadedModel::preview(const checkpoint::Architecture& architecture,
                             checkpoint::DecoderTensors tensors, Options options) {
  options.drafts = drafts_in_force(options, tensors.draft_head.has_value());
  const auto model = plan(architecture, tensors, options, available_memory());
  return {model->description_, model->limits_.capacity.sequences, model->parts_};
}

std::unique_ptr<LoadedModel> LoadedModel::plan(const checkpoint::Architecture& architecture,
                                               checkpoint::DecoderTensors& tensors,
                                               const Options& options, std::uint64_t memory) {
  if (!options.drafts.head) tensors.draft_head.reset();
  std::unique_ptr<LoadedModel> full;
  std::string shortage;
  try {
    full.reset(new LoadedModel(architecture, tensors, options, memory));
    const int wanted = options.context > 0 ? options.context : architecture.context;
    if (!options.drafts.head || full->description_.context >= wanted) return full;
    shortage = fmt::format("it would leave a window of {} tokens", full->description_.context);
  } catch (const DoesNotFit& failure) {
    if (options.drafts.most == 0) throw;
    shortage = failure.what();
  }

  Options fewer = options;
  if (!std::exchange(fewer.drafts.head, false)) fewer.drafts.copies = false;
  fewer.drafts = drafts_in_force(fewer, false);
  std::unique_ptr<LoadedModel> lean = plan(architecture, tensors, fewer, memory);
  if (full && full->description_.context >= kLeastWindowShare * lean->description_.context)
    return full;
  log::warn("{} off for lack of memory: {}",
            options.drafts.head ? "the draft head is" : "drafts are", shortage);
  return lean;
}

Drafters LoadedModel::make_drafters() const {
  Drafters drafters;
  if (limits_.drafts.copies) {
    drafters.push_back(std::make_unique<CopyDrafter>(limits_.capacity.sequences));
  }
  if (limits_.drafts.head) drafters.push_back(std::make_unique<HeadDrafter>(decoder_, limits_));
  return drafters;
}

LoadedModel::LoadedModel(const checkpoint::Architecture& architecture,
                         const checkpoint::DecoderTensors& tensors, const Options& options,
                         std::uint64_t memory)
    : limits_(limits_for(architecture, options)),
      pool_(pool_for(options)),
      backend_(backend::cpu::make_backend(architecture, limits_.capacity,
                                          backend::cpu::find_kernels(options.instruction_set),
                                          pool_)),
      decoder_(architecture, tensors, *backend_) {
  if (limits_.drafts.head) backend_->add_shortlist(decoder_.weights().head, limits_.shortlist);
  backend::Footprint footprint = backend_->footprint();
  if (limits_.drafts.head) footprint.scratch += HeadDrafter::most_bytes(limits_);
  const MemoryPlan fitted =
      plan_memory({.footprint = footprint,
                   .sequences = limits_.capacity.sequences,
                   .model_context = std::min(architecture.context, kMaxContext),
                   .asked_context = in_range("the window", options.context, 0, kMaxContext),
                   .cache_ram = options.cache.ram.value_or(kDefaultCacheRam),
                   .cache_on_disk = options.cache.on_disk()},
                  memory);
  parts_ = fitted.parts;
  limits_.kv_pages = fitted.kv_pages;
  limits_.cache = fitted.cache;
  description_ = {.backend = backend_->name(),
                  .threads = pool_->size(),
                  .context = fitted.context,
                  .vocabulary = architecture.vocabulary,
                  .weight_bytes = footprint.weights,
                  .step_bytes = decoder_.weights().step_bytes,
                  .kv_bytes_per_token = footprint.kv_page / backend::kPageTokens,
                  .cache_ram = fitted.cache.ram,
                  .drafts = limits_.drafts};
}

}  // namespace headrace::engine
