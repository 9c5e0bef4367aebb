// Writes replies in the shape of OpenAI's Responses.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/json.h"
#include "server/output.h"

namespace headrace::server {

// A tool as the client declared it.
struct ToolOrigin {
  std::string space;  // Its namespace, if it has one.
  std::string name;
  bool custom = false;

  bool operator==(const ToolOrigin&) const = default;
};

using ToolOrigins = std::map<std::string, ToolOrigin>;  // By the name that the model calls.

// `settings` are repeated in the response.
std::unique_ptr<Output> responses_output(ReplyShape shape, ToolOrigins origins, Json settings);

}  // namespace headrace::server
