#pragma once

#include "chat/prompt.h"
#include "chat/reply_options.h"
#include "chat/steering.h"
#include "text/grammar/compiler.h"

namespace headrace::chat {

// Settles all but the end tokens, from a request and the flags' `defaults`. Throws an Error for
// what cannot be enforced.
SteeringRules steering_rules(const Prompt& prompt, const ReplyOptions& options,
                             const SteeringOptions& defaults,
                             const text::grammar::Compiler& compiler);

}  // namespace headrace::chat
