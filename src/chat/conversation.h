// What every API dialect translates its request into.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace headrace::chat {

enum class Role : std::uint8_t { system, user, assistant, tool };

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // Meant to be a JSON object, but a model may have broken it.
};

struct Message {
  Role role = Role::user;
  std::string content;
  std::string reasoning = {};
  std::vector<ToolCall> tool_calls = {};
  std::string tool_call_id = {};  // The call that a tool's message answers.
  std::string name = {};
};

struct Conversation {
  std::vector<Message> messages;
  std::shared_ptr<const Json> tools;      // Null, or a list of {type, function}.
  std::shared_ptr<const Json> variables;  // Null, or an object. These win over the next two.
  std::optional<bool> thinking;
  std::optional<std::string> reasoning_effort;
  bool add_generation_prompt = true;
};

}  // namespace headrace::chat
