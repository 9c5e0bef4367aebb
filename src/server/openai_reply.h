// Writes chat and completion replies in OpenAI's shapes, whole or as server-sent events.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "chat/reply.h"
#include "server/http.h"
#include "server/openai_request.h"
#include "text/tokenizer.h"

namespace headrace::server {

std::string openai_error_body(const HttpError& error);
std::string server_sent_event(const std::string& data);

class OpenAiReply {
 public:
  OpenAiReply(const OpenAiRequest& request, const text::Tokenizer& tokenizer);

  bool finished() const { return unfinished_ == 0; }

  // Takes a choice's next events. Returns their chunks if the reply is streamed, else keeps them.
  std::string add(std::size_t index, chat::Events events);

  std::string first_chunks() const;
  std::string keep_alive_chunk() const;
  std::string last_chunks() const;

  // Once finished, if it is not streamed.
  std::string whole() const;

  // For the log: counts, speeds, acceptance and notices, and no text.
  std::string summary() const;

 private:
  struct Choice {
    std::vector<Token> prompt;  // Only if the client wants it back.
    std::vector<chat::Delta> deltas = {};
    std::optional<chat::Finish> finish = {};
  };

  // Summed over the choices that have ended.
  struct Totals {
    std::int64_t prompt_tokens = 0;
    std::int64_t reply_tokens = 0;
    std::int64_t reasoning_tokens = 0;
    std::int64_t decoded_tokens = 0;
    std::int64_t drafted_tokens = 0;
    std::int64_t accepted_tokens = 0;
    std::vector<engine::DraftCount> drafts;  // For each position in a round.
    double longest_queue_ms = 0;
    double prompt_ms = 0;
    double reply_ms = 0;
    std::vector<chat::Notice> notices;  // One of each kind.

    void add(const chat::Ending& ending);
  };

  bool is_chat() const { return shape_.endpoint == Endpoint::chat; }
  void end(std::size_t index, const chat::Ending& ending);

  Json envelope(Json choices) const;
  Json choice(std::size_t index, const chat::ReplyText& text) const;
  std::string delta_chunks(std::size_t index, const chat::Delta& delta) const;
  void add_details(Json& choice, std::span<const chat::Delta> deltas) const;
  void add_prompt(Json& reply) const;
  void add_report(Json& reply) const;
  Json usage() const;

  std::string spell(Token token) const;
  Json chat_logprobs(std::span<const chat::Delta> deltas) const;
  Json completion_logprobs(std::span<const chat::Delta> deltas) const;

  ReplyShape shape_;
  bool logprobs_;
  const text::Tokenizer& tokenizer_;
  std::string id_;
  std::int64_t created_;
  std::vector<Choice> choices_;
  std::size_t unfinished_;
  Totals totals_;
};

}  // namespace headrace::server
