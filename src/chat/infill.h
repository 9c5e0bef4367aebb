// Fill-in-the-middle prompts, for editors' autocomplete.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "chat/prompt.h"
#include "text/tokenizer.h"

namespace headrace::chat {

struct InfillFile {
  std::string name;  // May be empty.
  std::string text;
};

struct Infill {
  std::string prefix;  // Up to the cursor. For /infill: `input_prefix`, then `prompt`.
  std::string suffix;
  std::vector<InfillFile> files = {};  // Others of the project, as context.
};

// All of the text stays text. Throws an Error if the model has no tokens for this.
Prompt infill_prompt(const text::Tokenizer& tokenizer, const Infill& infill,
                     std::size_t most_tokens = text::kAnyTokenCount);

}  // namespace headrace::chat
