// Writes replies in the shape of Anthropic's Messages.
#pragma once

#include <memory>

#include "server/output.h"

namespace headrace::server {

std::unique_ptr<Output> messages_output(ReplyShape shape);

}  // namespace headrace::server
