#include "engine/loaded_model.h"

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/system.h"
#include "engine/drafting/copy_drafter.h"
#include "engine/drafting/head_drafter.h"
#include "engine/memory_plan.h"

namespace headrace::engine {
namespace {

// Scoring a prompt takes logits for every row, and a row of them is a megabyte.
constexpr int kScoredRows = 48;
// With many streams, deeper drafts than this cost more rows than they save.
constexpr int kCrowdedDepth = 3;
constexpr int kShortlist = 32768;

DraftOptions drafts_in_force(DraftOptions drafts, bool has_head) {
  in_range("the most drafts in a round", drafts.most, 0, kMaxDrafts);
  in_range("the fewest drafts in a round", drafts.least, 0, kMaxDrafts);
  drafts.head = drafts.head && has_head;
  if (drafts.most == 0 || (!drafts.head && !drafts.copies)) return {false, false, 0, 0};
  drafts.least = std::min(drafts.least, drafts.most);
  return drafts;
}

Limits limits_for(const checkpoint::Architecture& architecture, const Options& options) {
  const int rows = in_range("the chunk size", options.chunk, 1, kMaxChunk);
  const int sequences =
      in_range("the number of parallel requests", options.parallel, 1, kMaxParallel);
  const DraftOptions& drafts = options.drafts;
  const int crowded_rows = sequences * (1 + std::min(drafts.most, kCrowdedDepth));
  const int vocabulary = architecture.vocabulary;
  return {.capacity = {.rows = rows,
                       .logit_rows =
                           std::min(rows, std::max({kScoredRows, crowded_rows, 1 + drafts.most})),
                       .sequences = sequences,
                       .tentative_rows = drafts.most,
                       .draft_head = drafts.head},
          .hidden = architecture.hidden,
          .vocabulary = vocabulary,
          .token_count =
              options.token_count > 0 ? std::min(options.token_count, vocabulary) : vocabulary,
          .shortlist = drafts.head ? std::min(vocabulary, kShortlist) : 0,
          .drafts = drafts};
}

int threads_for(const Options& options) {
  const int threads = in_range("the number of threads", options.threads, 0, kMaxThreads);
  return threads > 0 ? threads : std::min(usable_cores(), kMaxThreads);
}

}  // namespace

std::unique_ptr<LoadedModel> LoadedModel::load(const checkpoint::Architecture& architecture,
                                               checkpoint::DecoderTensors tensors,
                                               Options options) {
  DraftOptions& drafts = options.drafts;
  for (std::string warning;;) {
    drafts = drafts_in_force(drafts, tensors.draft_head.has_value());
    if (!drafts.head) tensors.draft_head.reset();
    try {
      std::unique_ptr<LoadedModel> model(new LoadedModel(architecture, tensors, options));
      if (!warning.empty()) log::warn("{}", warning);
      return model;
    } catch (const DoesNotFit& shortage) {
      if (drafts.most == 0) throw;
      warning = fmt::format("{} off for lack of memory: {}",
                            drafts.head ? "the draft head is" : "drafts are", shortage.what());
      (drafts.head ? drafts.head : drafts.copies) = false;
    }
  }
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
                         const checkpoint::DecoderTensors& tensors, const Options& options)
    : limits_(limits_for(architecture, options)),
      threads_(threads_for(options)),
      backend_(backend::cpu::make_backend(architecture, limits_.capacity,
                                          backend::cpu::find_kernels(options.instruction_set),
                                          threads_)),
      decoder_(architecture, tensors, *backend_) {
  if (limits_.drafts.head) backend_->add_shortlist(decoder_.weights().head, limits_.shortlist);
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
                  .kv_bytes_per_token = footprint.kv_page / backend::kPageTokens,
                  .drafts = limits_.drafts};

  ProgressBar bar("loading", decoder_.weights().stored_bytes);
  backend_->load(plan.kv_pages, [&](std::uint64_t done) { bar.update(done); });
}

}  // namespace headrace::engine
