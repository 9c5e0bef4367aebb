// Reads OpenAI's chat and completion requests, with the fields that llama-server and vLLM add.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/conversation.h"
#include "chat/model.h"
#include "server/field.h"

namespace headrace::server {

inline constexpr std::size_t kMaxPrompts = 256;
inline constexpr std::size_t kMaxListedTokens = std::size_t{1} << 20;
inline constexpr std::size_t kMaxMessages = 65536;  // Also of parts and of calls in one message.
inline constexpr std::size_t kMaxTools = 4096;
inline constexpr std::size_t kMaxStopTokens = 1024;
inline constexpr std::size_t kMaxModelNameBytes = 1024;

enum class Endpoint : std::uint8_t { chat, completions };

// How the client wants its reply laid out.
struct ReplyShape {
  Endpoint endpoint = Endpoint::chat;
  std::string model;
  bool stream = false;
  bool include_usage = false;
  bool token_ids = false;
  bool raw_text = false;
  bool tokens_as_ids = false;
};

struct OpenAiRequest {
  std::vector<chat::Prompt> prompts;  // One for each choice.
  chat::ReplyOptions options;
  ReplyShape shape;
};

chat::Conversation read_conversation(const Field& body);

// `model_name` is echoed if the request names no model. Throws text::TooManyTokens for a prompt
// that is too far past the window to be worth counting.
OpenAiRequest read_openai_request(Endpoint endpoint, const Field& body, const chat::Model& model,
                                  const std::string& model_name);

}  // namespace headrace::server
