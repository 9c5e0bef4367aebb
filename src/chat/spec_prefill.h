#pragma once

#include <memory>

#include "chat/options.h"
#include "engine/thinning/thinner.h"
#include "text/tokenizer.h"

namespace headrace::chat {

// Loads SpecPrefill's draft model and says so in the log. Null if it is off. `tokenizer` is the
// model's, and must outlive the result.
std::unique_ptr<engine::Thinner> load_thinner(const SpecPrefillOptions& options,
                                              const text::Tokenizer& tokenizer,
                                              const engine::Options& hardware);

}  // namespace headrace::chat
