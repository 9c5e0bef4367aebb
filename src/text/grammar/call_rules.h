// Tool calls, written so that the reply's parser reads back the values that were enforced.
#pragma once

#include "text/grammar/compiler.h"
#include "text/grammar/json_rules.h"
#include "text/tokenizer.h"

namespace headrace::text::grammar {

// What stands between <tool_call> and </tool_call> for one tool.
RuleId call_body(const Tool& tool, Calls::Form form, Rules& rules, NumberLanguages& numbers,
                 Budget& budget);

// One block with any of `bodies`, or several. White space before the first is left to the caller.
RuleId call_blocks(std::vector<RuleId> bodies, bool several, const Tokenizer& tokenizer,
                   Rules& rules);

}  // namespace headrace::text::grammar
