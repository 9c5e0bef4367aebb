// SpecPrefill's flags.
#pragma once

#include "chat/options.h"
#include "cli/flags.h"

namespace headrace::cli {

// They leave the draft model as the user gave it.
void add_spec_prefill(Flags& flags, chat::SpecPrefillOptions& options);

// `options` with the path that its draft model means. It may download.
chat::SpecPrefillOptions resolve_draft_model(chat::SpecPrefillOptions options);

}  // namespace headrace::cli
