// Reads Anthropic's Messages requests.
#pragma once

#include "server/request.h"

namespace headrace::server {

chat::Conversation read_messages_conversation(const Field& body);

Request read_messages_request(const Field& body, const Served& served);

}  // namespace headrace::server
