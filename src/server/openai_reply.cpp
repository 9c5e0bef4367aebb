#include "server/openai_reply.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <ctime>
#include <iterator>
#include <random>
#include <string_view>
#include <utility>

#include "server/field.h"
#include "text/utf8.h"

namespace headrace::server {
namespace {

constexpr std::string_view kBytesPrefix = "bytes:";
constexpr std::string_view kIdPrefix = "token_id:";
constexpr double kLoggedQueueMs = 100;

std::string random_id(std::string_view prefix) {
  std::random_device device;
  return fmt::format("{}-{:08x}{:08x}{:08x}", prefix, device(), device(), device());
}

std::string event(const Json& data) { return server_sent_event(serialise(data)); }

const char* finish_reason(chat::Finish finish) {
  return finish == chat::Finish::length ? "length" : "stop";
}

double per_second(std::int64_t count, double milliseconds) {
  return milliseconds > 0 ? 1000 * static_cast<double>(count) / milliseconds : 0;
}

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

}  // namespace

std::string openai_error_body(const HttpError& error) {
  return serialise({{"error",
                     {{"message", error.what()},
                      {"type", error.status < 500 ? "invalid_request_error" : "server_error"},
                      {"param", or_null(error.param)},
                      {"code", or_null(error.code)}}}});
}

std::string server_sent_event(const std::string& data) { return "data: " + data + "\n\n"; }

OpenAiReply::OpenAiReply(const OpenAiRequest& request, const text::Tokenizer& tokenizer)
    : shape_(request.shape),
      logprobs_(request.options.top_logprobs.has_value()),
      tokenizer_(tokenizer),
      id_(random_id(is_chat() ? "chatcmpl" : "cmpl")),
      created_(std::time(nullptr)),
      unfinished_(request.prompts.size()) {
  for (const chat::Prompt& prompt : request.prompts) {
    choices_.push_back({shape_.token_ids ? prompt.tokens : std::vector<Token>()});
  }
}

std::string OpenAiReply::add(std::size_t index, chat::Events events) {
  if (events.ending) end(index, *events.ending);
  if (!shape_.stream) {
    std::move(events.deltas.begin(), events.deltas.end(),
              std::back_inserter(choices_[index].deltas));
    return {};
  }
  std::string chunks;
  for (const chat::Delta& delta : events.deltas) chunks += delta_chunks(index, delta);
  if (events.ending) {
    Json last = choice(index, {});
    last["finish_reason"] = finish_reason(events.ending->finish);
    Json chunk = envelope(Json::array({std::move(last)}));
    if (finished()) add_report(chunk);
    chunks += event(chunk);
  }
  return chunks;
}

std::string OpenAiReply::first_chunks() const {
  std::string chunks;
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    Json first = choice(i, {});
    if (is_chat()) first["delta"] = {{"role", "assistant"}, {"content", ""}};
    Json chunk = envelope(Json::array({std::move(first)}));
    add_prompt(chunk);
    chunks += event(chunk);
  }
  return chunks;
}

std::string OpenAiReply::keep_alive_chunk() const {
  const auto open = std::find_if(choices_.begin(), choices_.end(),
                                 [](const Choice& candidate) { return !candidate.finish; });
  return event(envelope(Json::array({choice(open - choices_.begin(), {})})));
}

std::string OpenAiReply::last_chunks() const {
  std::string chunks;
  if (shape_.include_usage) {
    Json chunk = envelope(Json::array());
    chunk["usage"] = usage();
    add_report(chunk);
    chunks = event(chunk);
  }
  return chunks + server_sent_event("[DONE]");
}

std::string OpenAiReply::whole() const {
  Json list = Json::array();
  for (std::size_t i = 0; i < choices_.size(); ++i) {
    chat::ReplyText text;
    for (const chat::Delta& delta : choices_[i].deltas) {
      text.reasoning += delta.text.reasoning;
      text.content += delta.text.content;
    }
    Json entry = choice(i, text);
    entry["finish_reason"] = finish_reason(*choices_[i].finish);
    add_details(entry, choices_[i].deltas);
    list.push_back(std::move(entry));
  }
  Json reply = envelope(std::move(list));
  add_prompt(reply);
  reply["usage"] = usage();
  add_report(reply);
  return serialise(reply);
}

std::string OpenAiReply::summary() const {
  std::string line = fmt::format(
      "{} prompt tokens at {:.0f}/s, {} reply tokens at {:.1f}/s, {}", totals_.prompt_tokens,
      per_second(totals_.prompt_tokens, totals_.prompt_ms), totals_.reply_tokens,
      per_second(totals_.decoded_tokens, totals_.reply_ms), finish_reason(*choices_[0].finish));
  if (totals_.drafted_tokens > 0) {
    line += fmt::format(", {} of {} drafts accepted (by position:", totals_.accepted_tokens,
                        totals_.drafted_tokens);
    for (const engine::DraftCount& count : totals_.drafts) {
      line += fmt::format(" {}/{}", count.accepted, count.verified);
    }
    line += ')';
  }
  if (totals_.longest_queue_ms >= kLoggedQueueMs) {
    line += fmt::format(", queued for {:.0f} ms", totals_.longest_queue_ms);
  }
  for (const chat::Notice& notice : totals_.notices) line += ", " + notice.code;
  return line;
}

void OpenAiReply::end(std::size_t index, const chat::Ending& ending) {
  if (ending.finish == chat::Finish::failed) {
    throw HttpError(500, ending.outcome.error, "generation_failed");
  }
  if (ending.finish == chat::Finish::cancelled) throw HttpError(503, "the reply was cancelled");
  choices_[index].finish = ending.finish;
  --unfinished_;
  totals_.add(ending);
}

void OpenAiReply::Totals::add(const chat::Ending& ending) {
  const engine::Outcome& outcome = ending.outcome;
  prompt_tokens += outcome.prompt_tokens;
  reply_tokens += outcome.reply_tokens;
  reasoning_tokens += ending.reasoning_tokens;
  decoded_tokens += std::max(0, outcome.reply_tokens - 1);  // The prompt gave the first.
  drafted_tokens += outcome.all_drafts().verified;
  accepted_tokens += outcome.all_drafts().accepted;
  drafts.resize(std::max(drafts.size(), outcome.drafts.size()));
  for (std::size_t i = 0; i < outcome.drafts.size(); ++i) {
    drafts[i].verified += outcome.drafts[i].verified;
    drafts[i].accepted += outcome.drafts[i].accepted;
  }
  longest_queue_ms = std::max(longest_queue_ms, outcome.queue_ms);
  prompt_ms += outcome.prompt_ms;
  reply_ms += outcome.reply_ms;
  for (const chat::Notice& notice : ending.notices) {
    if (std::ranges::find(notices, notice.code, &chat::Notice::code) == notices.end()) {
      notices.push_back(notice);
    }
  }
}

Json OpenAiReply::envelope(Json choices) const {
  const char* chat_object = shape_.stream ? "chat.completion.chunk" : "chat.completion";
  Json reply{{"id", id_},
             {"object", is_chat() ? chat_object : "text_completion"},
             {"created", created_},
             {"model", shape_.model}};
  reply["choices"] = std::move(choices);
  return reply;
}

Json OpenAiReply::choice(std::size_t index, const chat::ReplyText& text) const {
  Json entry{{"index", index}};
  if (is_chat()) {
    Json& message = entry[shape_.stream ? "delta" : "message"] = Json::object();
    if (!shape_.stream) message["role"] = "assistant";
    if (!shape_.stream || !text.content.empty()) message["content"] = text.content;
    if (!text.reasoning.empty()) {
      message["reasoning_content"] = text.reasoning;
      message["reasoning"] = text.reasoning;
    }
  } else {
    entry["text"] = text.content;
  }
  entry["logprobs"] = nullptr;
  entry["finish_reason"] = nullptr;
  return entry;
}

std::string OpenAiReply::delta_chunks(std::size_t index, const chat::Delta& delta) const {
  chat::ReplyText text = delta.text;
  const bool detailed = shape_.raw_text || (delta.token && (logprobs_ || shape_.token_ids));
  if (text == chat::ReplyText{} && !detailed) return {};

  std::string chunks;
  // Some clients read only one field of a chunk.
  if (!text.reasoning.empty() && !text.content.empty()) {
    const chat::ReplyText thought{.reasoning = std::exchange(text.reasoning, {})};
    chunks = event(envelope(Json::array({choice(index, thought)})));
  }
  Json entry = choice(index, text);
  add_details(entry, {&delta, 1});
  return chunks + event(envelope(Json::array({std::move(entry)})));
}

void OpenAiReply::add_details(Json& choice, std::span<const chat::Delta> deltas) const {
  std::vector<Token> ids;
  std::string raw;
  for (const chat::Delta& delta : deltas) {
    if (delta.token && !delta.token->echoed) ids.push_back(delta.token->sample.chosen.token);
    raw += delta.raw;
  }
  if (shape_.token_ids) choice["token_ids"] = ids;
  if (shape_.raw_text) choice["raw_text"] = raw;
  if (logprobs_) {
    choice["logprobs"] = is_chat() ? chat_logprobs(deltas) : completion_logprobs(deltas);
  }
}

// vLLM puts a chat's prompt at the top, and a completion's in its choice.
void OpenAiReply::add_prompt(Json& reply) const {
  if (!shape_.token_ids) return;
  if (choices_.size() == 1) reply["prompt_token_ids"] = choices_[0].prompt;
  if (is_chat()) return;
  for (Json& entry : reply["choices"]) {
    entry["prompt_token_ids"] = choices_[entry["index"].get<std::size_t>()].prompt;
  }
}

void OpenAiReply::add_report(Json& reply) const {
  reply["timings"] = {
      {"cache_n", 0},
      {"prompt_n", totals_.prompt_tokens},
      {"prompt_ms", totals_.prompt_ms},
      {"prompt_per_second", per_second(totals_.prompt_tokens, totals_.prompt_ms)},
      {"predicted_n", totals_.reply_tokens},
      {"predicted_ms", totals_.reply_ms},
      {"predicted_per_second", per_second(totals_.decoded_tokens, totals_.reply_ms)},
      {"draft_n", totals_.drafted_tokens},
      {"draft_n_accepted", totals_.accepted_tokens}};
  for (const chat::Notice& notice : totals_.notices) {
    reply["notices"].push_back({{"code", notice.code}, {"message", notice.message}});
  }
}

Json OpenAiReply::usage() const {
  return {{"prompt_tokens", totals_.prompt_tokens},
          {"completion_tokens", totals_.reply_tokens},
          {"total_tokens", totals_.prompt_tokens + totals_.reply_tokens},
          {"prompt_tokens_details", {{"cached_tokens", 0}}},
          {"completion_tokens_details", {{"reasoning_tokens", totals_.reasoning_tokens}}}};
}

// Spellings are an object's keys, so no two tokens may share one.
std::string OpenAiReply::spell(Token token) const {
  const std::string_view bytes = tokenizer_.bytes(token);
  if (shape_.tokens_as_ids || tokenizer_.find(bytes) != token || bytes.starts_with(kBytesPrefix) ||
      bytes.starts_with(kIdPrefix)) {
    return fmt::format("{}{}", kIdPrefix, token);
  }
  if (text::is_valid_utf8(bytes)) return std::string(bytes);
  std::string spelling(kBytesPrefix);
  for (const unsigned char byte : bytes) spelling += fmt::format("\\x{:02x}", byte);
  return spelling;
}

Json OpenAiReply::chat_logprobs(std::span<const chat::Delta> deltas) const {
  const auto describe = [&](const engine::ScoredToken& scored) {
    const std::string_view bytes = tokenizer_.bytes(scored.token);
    return Json{{"token", spell(scored.token)},
                {"logprob", scored.logprob},
                {"bytes", std::vector<std::uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json logprobs{{"content", Json::array()}};
  for (const chat::Delta& delta : deltas) {
    if (!delta.token) continue;
    Json entry = describe(delta.token->sample.chosen);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const engine::ScoredToken& rival : delta.token->sample.top()) {
      top.push_back(describe(rival));
    }
    logprobs["content"].push_back(std::move(entry));
  }
  return logprobs;
}

Json OpenAiReply::completion_logprobs(std::span<const chat::Delta> deltas) const {
  Json logprobs{{"tokens", Json::array()},
                {"token_logprobs", Json::array()},
                {"top_logprobs", Json::array()},
                {"text_offset", Json::array()}};
  for (const chat::Delta& delta : deltas) {
    if (!delta.token) continue;
    const engine::Sample& sample = delta.token->sample;
    const std::string spelling = spell(sample.chosen.token);
    Json top;
    if (delta.token->scored) {
      for (const engine::ScoredToken& rival : sample.top()) top[spell(rival.token)] = rival.logprob;
      top[spelling] = sample.chosen.logprob;  // OpenAI always lists the chosen token.
    }
    logprobs["tokens"].push_back(spelling);
    logprobs["token_logprobs"].push_back(delta.token->scored ? Json(sample.chosen.logprob)
                                                             : Json());
    logprobs["top_logprobs"].push_back(std::move(top));
    logprobs["text_offset"].push_back(delta.token->offset);
  }
  return logprobs;
}

}  // namespace headrace::server
