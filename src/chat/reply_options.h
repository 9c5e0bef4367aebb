// What a request asks of its reply.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "chat/options.h"
#include "chat/steering_options.h"

namespace headrace::chat {

// What the answer must look like. Thoughts are free.
struct AnswerFormat {
  enum class Kind : std::uint8_t { text, json_object, json_schema, regex, choice };

  Kind kind = Kind::text;
  std::shared_ptr<const Json> schema = {};
  std::string regex = {};
  std::vector<std::string> choices = {};
};

struct ReplyOptions {
  SamplingOptions sampling;
  SteeringOptions steering;
  AnswerFormat format;
  std::vector<backend::LogitBias> logit_bias;
  std::vector<std::string> stop_strings;  // They end the answer, never a thought or a call.
  std::vector<Token> stop_tokens;
  int min_tokens = 0;       // Nothing stops a reply within this many tokens.
  bool ignore_eos = false;  // The model's own stop tokens do not stop it.
  bool skip_special_tokens = true;
  bool echo = false;  // The prompt comes first, as content.
  std::optional<int> top_logprobs;
  bool draft = true;
  bool background = false;
  std::optional<bool> cache_prompt;
  std::string cache_salt;
  std::optional<bool> spec_prefill;  // Unset: if the server has a draft model for it.
};

}  // namespace headrace::chat
