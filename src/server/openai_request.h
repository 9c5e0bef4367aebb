// Reads OpenAI's chat and completion requests. A reader of prompts throws text::TooManyTokens for
// one that is too far past the window to be worth counting.
#pragma once

#include <cstddef>

#include "server/request.h"

namespace headrace::server {

inline constexpr std::size_t kMaxPrompts = 256;

chat::Conversation read_chat_conversation(const Field& body);

Request read_chat_request(const Field& body, const Served& served);
Request read_completion_request(const Field& body, const Served& served);
Request read_fim_request(const Field& body, const Served& served);

}  // namespace headrace::server
