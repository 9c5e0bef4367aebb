#include "chat/reply_writer.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace headrace::chat {
namespace {

bool starts_code_point(char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80U; }

std::size_t count_code_points(std::string_view text) {
  return std::count_if(text.begin(), text.end(), starts_code_point);
}

Finish finish_of(engine::Finish finish) {
  switch (finish) {
    case engine::Finish::stop_token:
    case engine::Finish::listener:
      return Finish::stop;
    case engine::Finish::length:
      return Finish::length;
    case engine::Finish::cancelled:
      return Finish::cancelled;
    case engine::Finish::failed:
      break;
  }
  return Finish::failed;
}

}  // namespace

ReplyWriter::ReplyWriter(const text::Tokenizer& tokenizer, const Prompt& prompt,
                         const ReplyOptions& options, std::vector<Token> stop_tokens,
                         std::shared_ptr<Mailbox> mailbox)
    : tokenizer_(tokenizer),
      stop_tokens_(std::move(stop_tokens)),
      min_tokens_(options.min_tokens),
      skip_special_tokens_(options.skip_special_tokens),
      mailbox_(std::move(mailbox)),
      parser_(prompt.start),
      stops_(options.stop_strings) {
  ending_.notices = prompt.notices;
  if (!options.echo) return;
  if (options.top_logprobs && !prompt.tokens.empty()) {
    // The engine reports the rest, with their scores.
    echo({.sample = {.chosen = {.token = prompt.tokens.front()}}, .scored = false});
    return;
  }
  Delta whole;
  for (const Token token : prompt.tokens) {
    whole.text.content += decoder_.feed(tokenizer_.bytes(token));
  }
  code_points_ = count_code_points(whole.text.content);
  mailbox_->put(std::move(whole));
}

void ReplyWriter::on_prompt_token(const engine::Sample& sample) { echo({.sample = sample}); }

bool ReplyWriter::on_token(const engine::Sample& sample) {
  const Token id = sample.chosen.token;
  const bool ends = std::find(stop_tokens_.begin(), stop_tokens_.end(), id) != stop_tokens_.end();
  const bool visible = !ends && !(skip_special_tokens_ && tokenizer_.is_special(id));
  Delta delta{.token = ReplyToken{.sample = sample},
              .raw = raw_decoder_.feed(tokenizer_.bytes(id))};

  const bool was_in_thought = parser_.in_thought();
  parser_.feed(decode(*delta.token, visible), delta.text);
  if (was_in_thought || parser_.in_thought()) ++ending_.reasoning_tokens;
  answered_ = answered_ || !delta.text.content.empty();
  if (++tokens_ > min_tokens_) delta.text.content = stops_.feed(delta.text.content);

  mailbox_->put(std::move(delta));
  return !stops_.stopped();
}

void ReplyWriter::on_finish(const engine::Outcome& outcome) {
  Delta rest{.raw = raw_decoder_.finish()};
  parser_.feed(decoder_.finish(), rest.text);
  parser_.finish(rest.text);
  answered_ = answered_ || !rest.text.content.empty();
  rest.text.content = stops_.feed(rest.text.content);
  rest.text.content += stops_.finish();
  if (rest.text != ReplyText{} || !rest.raw.empty()) mailbox_->put(std::move(rest));

  ending_.outcome = outcome;
  ending_.finish = finish_of(outcome.finish);
  if (ending_.finish == Finish::length && stops_.stopped()) ending_.finish = Finish::stop;
  if (ending_.finish == Finish::stop && ending_.reasoning_tokens > 0 && !answered_) {
    ending_.notices.push_back({"no_answer", "The model ended its turn without an answer."});
  }
  mailbox_->put(std::move(ending_));
}

// Returns the text that the token completes, and sets its offset.
std::string ReplyWriter::decode(ReplyToken& token, bool visible) {
  const std::string_view bytes = visible ? tokenizer_.bytes(token.sample.chosen.token) : "";
  // A character that was left unfinished comes before this token.
  std::string text = !bytes.empty() && starts_code_point(bytes.front()) ? decoder_.finish() : "";
  token.offset = code_points_ + count_code_points(text);
  text += decoder_.feed(bytes);
  code_points_ += count_code_points(text);
  return text;
}

void ReplyWriter::echo(ReplyToken token) {
  token.echoed = true;
  std::string text = decode(token, true);
  mailbox_->put(Delta{.token = token, .text = {.content = std::move(text)}});
}

}  // namespace headrace::chat
