#include "server/messages_reply.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "server/errors.h"
#include "server/field.h"

namespace headrace::server {
namespace {

// Clients drop a thought that has none. Nothing checks it.
constexpr std::string_view kSignature = "aGVhZHJhY2U=";

std::string_view stop_reason(chat::Finish finish) {
  if (finish == chat::Finish::stop_string) return "stop_sequence";
  if (finish == chat::Finish::tool_calls) return "tool_use";
  if (finish == chat::Finish::length) return "max_tokens";
  return finish == chat::Finish::window ? "model_context_window_exceeded" : "end_turn";
}

// Adds a member that is JSON text already. Parsing it would round the model's long numbers.
std::string serialise_with(Json object, const char* key, std::string_view value) {
  object.erase(key);
  std::string text = serialise(object);
  text.pop_back();
  return fmt::format(R"({},"{}":{}}})", text, key, value);
}

class MessagesOutput final : public BlockOutput {
 public:
  using BlockOutput::BlockOutput;

  void begin() override {
    if (shape().stream) emit("message_start", {{"message", message()}});
    if (choices().front().starts_thinking) open(Block::Kind::reasoning);
  }

  void fail(const HttpError& error) override {
    send(describe_error(Vendor::anthropic, error), "error");
  }

  std::string whole() const override {
    std::string content;
    for (const Block& block : blocks()) {
      content += (content.empty() ? "" : ",") + whole_block(block);
    }
    Json reply = message();
    reply.update(stop());
    add_details(reply);
    return serialise_with(std::move(reply), "content", "[" + content + "]");
  }

  bool begins_with_usage() const override { return true; }

 private:
  // Claude Code gives up on a stream that has only pings, but not on one with empty deltas.
  void idle(const Json& extra) override {
    emit("ping", extra);
    if (blocks().empty()) open(Block::Kind::text);
    extended(blocks().back(), "");
  }

  void opened(const Block& block) override {
    emit_for_block("content_block_start", {{"content_block", describe(block)}});
  }

  void extended(const Block& block, const std::string& piece) override {
    if (block.kind == Block::Kind::reasoning) {
      emit_delta("thinking_delta", "thinking", piece);
    } else if (block.kind == Block::Kind::text) {
      emit_delta("text_delta", "text", piece);
    } else {
      emit_delta("input_json_delta", "partial_json", piece);
    }
  }

  void closed(const Block& block) override {
    if (block.kind == Block::Kind::reasoning)
      emit_delta("signature_delta", "signature", kSignature);
    emit_for_block("content_block_stop", Json::object());
  }

  void ended() override {
    Json event{{"delta", stop()}, {"usage", usage()}};
    add_details(event);
    emit("message_delta", event);
    emit("message_stop", Json::object());
  }

  void emit(std::string_view type, const Json& fields) {
    Json event{{"type", type}};
    event.update(fields);
    send(serialise(event), type);
  }

  void emit_for_block(std::string_view type, Json fields) {
    fields["index"] = blocks().size() - 1;
    emit(type, fields);
  }

  void emit_delta(std::string_view type, const char* key, std::string_view piece) {
    Json fields{{"delta", {{"type", type}, {key, piece}}}};
    add_running_timings(fields);
    emit_for_block("content_block_delta", std::move(fields));
  }

  static Json describe(const Block& block) {
    if (block.kind == Block::Kind::reasoning) {
      return {{"type", "thinking"},
              {"thinking", block.text},
              {"signature", block.open ? std::string_view() : kSignature}};
    }
    if (block.kind == Block::Kind::text) return {{"type", "text"}, {"text", block.text}};
    return {{"type", "tool_use"},
            {"id", "toolu_" + block.id},
            {"name", block.name},
            {"input", Json::object()}};
  }

  // An input has to be an object, so a call that was cut off has an empty one.
  static std::string whole_block(const Block& block) {
    const bool has_input = block.kind == Block::Kind::call && block.whole;
    return has_input ? serialise_with(describe(block), "input", block.text)
                     : serialise(describe(block));
  }

  Json message() const {
    Json reply{{"id", id_},
               {"type", "message"},
               {"role", "assistant"},
               {"model", shape().model},
               {"content", Json::array()},
               {"stop_reason", nullptr},
               {"stop_sequence", nullptr},
               {"usage", usage()}};
    add_prompt_ids(reply, 0);
    return reply;
  }

  Json stop() const {
    const bool on_string = ending().finish == chat::Finish::stop_string;
    return {{"stop_reason", stop_reason(ending().finish)},
            {"stop_sequence", on_string ? Json(ending().stop_string) : Json()}};
  }

  Json usage() const {
    return {{"input_tokens", totals().read_tokens()},
            {"cache_creation_input_tokens", 0},
            {"cache_read_input_tokens", totals().cached_tokens},
            {"output_tokens", totals().reply_tokens},
            {"output_tokens_details", {{"thinking_tokens", totals().reasoning_tokens}}}};
  }

  void add_details(Json& reply) const {
    add_unparsed(reply, choices().front().written);
    add_report(reply);
  }

  std::string id_ = random_id("msg_");
};

}  // namespace

std::unique_ptr<Output> messages_output(ReplyShape shape) {
  return std::make_unique<MessagesOutput>(std::move(shape));
}

}  // namespace headrace::server
