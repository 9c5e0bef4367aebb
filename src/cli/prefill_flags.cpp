#include "cli/prefill_flags.h"

#include <memory>
#include <optional>

#include "base/error.h"
#include "hub/hub.h"

namespace headrace::cli {
namespace {

constexpr chat::Range kKeepRange{0.01, 1};

struct Given {
  std::optional<int> threshold;
  std::optional<double> keep;
};

}  // namespace

void add_spec_prefill(Flags& flags, chat::SpecPrefillOptions& options) {
  const auto given = std::make_shared<Given>();
  flags.group("SpecPrefill (lossy: the model reads only part of a long prompt)");
  flags.name("--specprefill", "DRAFT_MODEL", options.draft,
             "A small model, given like MODEL, that chooses the part (default: off)");
  flags.integer("--specprefill-threshold", given->threshold, 0, engine::kMaxContext,
                fmt::format("Use it only if more tokens than this could be dropped (default: {})",
                            options.threshold));
  flags.real("--specprefill-keep", given->keep, kKeepRange,
             fmt::format("The share of those to keep (default: {})", options.keep));
  flags.afterwards([given, &options] {
    if (options.draft.empty() && (given->threshold || given->keep)) {
      fail("{} needs --specprefill DRAFT_MODEL",
           given->keep ? "--specprefill-keep" : "--specprefill-threshold");
    }
    options.threshold = given->threshold.value_or(options.threshold);
    options.keep = given->keep.value_or(options.keep);
  });
}

chat::SpecPrefillOptions resolve_draft_model(chat::SpecPrefillOptions options) try {
  if (!options.draft.empty()) options.draft = hub::resolve_model(options.draft.string());
  return options;
} catch (const Error& error) {
  fail("--specprefill: {}", error.what());
}

}  // namespace headrace::cli
