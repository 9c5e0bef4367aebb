// The steps from a path to a model that can chat, which serving and inspecting share, and the part
// of the audit that needs a tokenizer.
#pragma once

#include <filesystem>
#include <string_view>

#include "chat/options.h"
#include "chat/prompt.h"
#include "checkpoint/checkpoint.h"
#include "text/tokenizer.h"

namespace headrace::chat {

// With the options' scaling of positions. Its warnings are not logged. `given` is the model as the
// user typed it.
checkpoint::Checkpoint open_model(const std::filesystem::path& path, std::string_view given,
                                  const ModelOptions& options);

// The same, with a sample of its weights audited. Throws or logs what is wrong, with the remedy.
checkpoint::Checkpoint open_audited(const std::filesystem::path& path, std::string_view given,
                                    const ModelOptions& options);

// Throws an Error if the template does not compile.
PromptBuilder make_prompt_builder(const std::filesystem::path& path,
                                  const checkpoint::Checkpoint& checkpoint,
                                  const ModelOptions& options, const text::Tokenizer& tokenizer);

// Warnings about the template and the end tokens.
checkpoint::Findings audit_chat(const checkpoint::Checkpoint& checkpoint,
                                const ModelOptions& options, const text::Tokenizer& tokenizer,
                                const PromptBuilder& prompts);

}  // namespace headrace::chat
