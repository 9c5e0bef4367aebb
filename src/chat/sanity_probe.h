// A damaged model can pass every check of its files and still write noise. Any language model can
// count, so this has it read a count, and sees whether it expected what came next.
#pragma once

#include <string>

#include "chat/prompt.h"
#include "engine/engine.h"
#include "text/tokenizer.h"

namespace headrace::chat {

// Warns if the model `name` cannot count. Returns within a second; on a slow machine the verdict
// follows in the log. It leaves nothing in the prefix cache.
void probe_sanity(const std::string& name, const text::Tokenizer& tokenizer,
                  const PromptBuilder& prompts, engine::Engine& engine);

}  // namespace headrace::chat
