#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "chat/options.h"
#include "chat/prompt.h"
#include "chat/reply.h"
#include "chat/reply_options.h"
#include "chat/reply_parser.h"
#include "chat/stop_matcher.h"
#include "engine/request.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

namespace headrace::chat {

// Turns the engine's tokens into a reply's events: bytes to UTF-8, thought apart from answer, and
// the answer cut at a stop string. It runs on the engine's thread so that a stop is exact.
class ReplyWriter final : public engine::Listener {
 public:
  // `stop_tokens` are all that the engine was given.
  ReplyWriter(const text::Tokenizer& tokenizer, const Prompt& prompt, const ReplyOptions& options,
              std::vector<Token> stop_tokens, std::shared_ptr<Mailbox> mailbox);

  void on_prompt_token(const engine::Sample& sample) override;
  bool on_token(const engine::Sample& sample) override;
  void on_finish(const engine::Outcome& outcome) override;

 private:
  std::string decode(ReplyToken& token, bool visible);
  void echo(ReplyToken token);

  const text::Tokenizer& tokenizer_;
  std::vector<Token> stop_tokens_;
  int min_tokens_;
  bool skip_special_tokens_;
  std::shared_ptr<Mailbox> mailbox_;

  text::Utf8Decoder decoder_;
  text::Utf8Decoder raw_decoder_;
  ReplyParser parser_;
  StopMatcher stops_;
  std::size_t code_points_ = 0;
  int tokens_ = 0;
  bool answered_ = false;
  Ending ending_;
};

}  // namespace headrace::chat
