// Reads requests of OpenAI's Responses API. Nothing is stored, so each holds its whole history.
#pragma once

#include "server/request.h"

namespace headrace::server {

chat::Conversation read_responses_conversation(const Field& body);

Request read_responses_request(const Field& body, const Served& served);

}  // namespace headrace::server
