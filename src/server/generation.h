// One request's way from its body to its last byte, whatever its dialect.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http.h"
#include "server/request.h"

namespace headrace::server {

using RequestReader = Request (*)(const Field& body, const Served& served);

// Dropping it, as a disconnect does, cancels its replies.
class Generation {
 public:
  // Checks, renders, counts and queues the request, and sends nothing. The body may go afterwards.
  Generation(Exchange& exchange, RequestReader read, const Field& body, const Served& served);

  // Waits for the replies, and sends them whole or as they are written.
  void send();

 private:
  void start(Request& request, chat::Model& model);
  void await_start();
  void collect();
  void stream();

  Exchange& exchange_;
  std::unique_ptr<Output> output_;
  std::string prompt_field_;
  std::vector<chat::Reply> replies_;
  std::optional<HttpError> overflow_;  // For a dialect that reports it in the stream.
};

}  // namespace headrace::server
