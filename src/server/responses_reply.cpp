#include "server/responses_reply.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "server/custom_input.h"
#include "server/errors.h"
#include "server/field.h"

namespace headrace::server {
namespace {

// How a kind of item and its events are spelled.
struct ItemNames {
  std::string_view type;
  std::string_view id_prefix;
  std::string_view events;  // Before ".delta" and ".done".
  const char* body;         // The key of its text.
};

constexpr ItemNames kReasoning{"reasoning", "rs_", "reasoning_text", "text"};
constexpr ItemNames kMessage{"message", "msg_", "output_text", "text"};
constexpr ItemNames kFunction{"function_call", "fc_", "function_call_arguments", "arguments"};
constexpr ItemNames kCustom{"custom_tool_call", "ctc_", "custom_tool_call_input", "input"};

Json text_part(const std::string& text) {
  return {{"type", "output_text"},
          {"text", text},
          {"annotations", Json::array()},
          {"logprobs", Json::array()}};
}

class ResponsesOutput final : public BlockOutput {
 public:
  ResponsesOutput(ReplyShape shape, ToolOrigins origins, Json settings)
      : BlockOutput(std::move(shape)),
        origins_(std::move(origins)),
        settings_(std::move(settings)) {}

  void begin() override;
  void fail(const HttpError& error) override;
  std::string whole() const override { return serialise(final_response()); }

  // Older versions of Codex know only this form.
  bool streams_overflow() const override { return shape().stream; }

 private:
  void idle(const Json& extra) override;
  void opened(const Block& block) override;
  void extended(const Block& block, const std::string& piece) override;
  void closed(const Block& block) override;
  void ended() override;

  void announce();
  void emit(std::string_view name, const Json& fields);
  void emit_response(std::string_view name, Json snapshot);
  void emit_item(std::string_view name, Json described);
  void emit_within(const Block& block, std::string_view name, Json fields);
  void emit_text(const Block& block, std::string_view step, Json fields);
  void emit_delta(const Block& block, const std::string& piece);

  ToolOrigin origin(const Block& block) const;
  const ItemNames& names(const Block& block) const;
  std::string item_id(const Block& block) const;
  std::string body(const Block& block) const;
  bool is_withdrawn(const Block& block) const;
  Json item(const Block& block) const;
  Json response(std::string_view status) const;
  Json final_response() const;

  ToolOrigins origins_;
  Json settings_;
  std::string id_ = random_id("resp_");
  std::int64_t sequence_ = 0;
  CustomInput input_;  // Of the open item.
};

void ResponsesOutput::begin() {
  if (!shape().stream) return;
  announce();
  keep_alive();
}

void ResponsesOutput::announce() {
  Json first = response("in_progress");
  add_prompt_ids(first, 0);
  emit_response("created", std::move(first));
}

void ResponsesOutput::fail(const HttpError& error) {
  if (sequence_ == 0) announce();
  Json failed = response("failed");
  failed["error"] = {{"code", error.code == kOverflowCode ? kOverflowCode : "server_error"},
                     {"message", error.what()}};
  emit_response("failed", std::move(failed));
}

void ResponsesOutput::idle(const Json& extra) {
  Json fields = extra;
  fields["response"] = response("in_progress");
  emit("in_progress", fields);
}

void ResponsesOutput::opened(const Block& block) {
  input_ = {};
  Json added = item(block);
  if (block.kind != Block::Kind::call) added["content"] = Json::array();
  emit_item("added", std::move(added));
  if (block.kind == Block::Kind::text) {
    emit_within(block, "content_part.added", {{"part", text_part("")}});
  }
}

void ResponsesOutput::extended(const Block& block, const std::string& piece) {
  emit_delta(block, origin(block).custom ? input_.feed(piece) : piece);
}

void ResponsesOutput::closed(const Block& block) {
  if (is_withdrawn(block)) return;
  if (origin(block).custom) emit_delta(block, input_.finish());
  Json done{{names(block).body, body(block)}};
  if (block.kind == Block::Kind::call) done["name"] = origin(block).name;
  emit_text(block, "done", std::move(done));
  if (block.kind == Block::Kind::text) {
    emit_within(block, "content_part.done", {{"part", text_part(block.text)}});
  }
  emit_item("done", item(block));
}

void ResponsesOutput::ended() {
  emit_response(is_cut_off(ending().finish) ? "incomplete" : "completed", final_response());
}

void ResponsesOutput::emit(std::string_view name, const Json& fields) {
  const std::string type = fmt::format("response.{}", name);
  Json event{{"type", type}, {"sequence_number", sequence_++}};
  event.update(fields);
  send(serialise(event), type);
}

void ResponsesOutput::emit_response(std::string_view name, Json snapshot) {
  emit(name, {{"response", std::move(snapshot)}});
}

void ResponsesOutput::emit_item(std::string_view name, Json described) {
  emit(fmt::format("output_item.{}", name),
       {{"output_index", blocks().size() - 1}, {"item", std::move(described)}});
}

void ResponsesOutput::emit_within(const Block& block, std::string_view name, Json fields) {
  fields["item_id"] = item_id(block);
  fields["output_index"] = blocks().size() - 1;
  if (block.kind != Block::Kind::call) fields["content_index"] = 0;
  emit(name, fields);
}

void ResponsesOutput::emit_text(const Block& block, std::string_view step, Json fields) {
  if (block.kind == Block::Kind::text) fields["logprobs"] = Json::array();
  emit_within(block, fmt::format("{}.{}", names(block).events, step), std::move(fields));
}

void ResponsesOutput::emit_delta(const Block& block, const std::string& piece) {
  if (piece.empty()) return;
  Json fields{{"delta", piece}};
  add_running_timings(fields);
  emit_text(block, "delta", std::move(fields));
}

// A tool that was never offered is returned as a function, so that the client's error reaches the
// model.
ToolOrigin ResponsesOutput::origin(const Block& block) const {
  const auto found = block.kind == Block::Kind::call ? origins_.find(block.name) : origins_.end();
  return found == origins_.end() ? ToolOrigin{.space = {}, .name = block.name} : found->second;
}

const ItemNames& ResponsesOutput::names(const Block& block) const {
  if (block.kind == Block::Kind::call) return origin(block).custom ? kCustom : kFunction;
  return block.kind == Block::Kind::text ? kMessage : kReasoning;
}

std::string ResponsesOutput::item_id(const Block& block) const {
  return fmt::format("{}{}", names(block).id_prefix, block.id);
}

std::string ResponsesOutput::body(const Block& block) const {
  if (!origin(block).custom) return block.text;
  CustomInput input;
  const std::string so_far = input.feed(block.text);
  return block.open ? so_far : so_far + input.finish();
}

// Clients run a call whatever its status. Half of a function's JSON does not parse, but half of a
// custom tool's input would pass for all of it. Only the last item can be one, so no index moves.
bool ResponsesOutput::is_withdrawn(const Block& block) const {
  return origin(block).custom && !block.open && !block.whole;
}

Json ResponsesOutput::item(const Block& block) const {
  const char* closed_status = block.whole ? "completed" : "incomplete";
  Json described{{"id", item_id(block)},
                 {"type", names(block).type},
                 {"status", block.open ? "in_progress" : closed_status}};
  if (block.kind == Block::Kind::reasoning) {
    described["summary"] = Json::array();
    described["content"].push_back({{"type", "reasoning_text"}, {"text", block.text}});
  } else if (block.kind == Block::Kind::text) {
    described["role"] = "assistant";
    described["content"].push_back(text_part(block.text));
  } else {
    const ToolOrigin tool = origin(block);
    described["call_id"] = "call_" + block.id;
    described["name"] = tool.name;
    if (!tool.space.empty()) described["namespace"] = tool.space;
    described[names(block).body] = body(block);
  }
  return described;
}

// It holds the items so far, because some clients replace what they have gathered with it.
Json ResponsesOutput::response(std::string_view status) const {
  Json reply{{"id", id_},        {"object", "response"},          {"created_at", created()},
             {"status", status}, {"model", shape().model},        {"output", Json::array()},
             {"error", nullptr}, {"incomplete_details", nullptr}, {"usage", nullptr},
             {"store", false}};
  for (const Block& block : blocks()) {
    if (!is_withdrawn(block)) reply["output"].push_back(item(block));
  }
  reply.update(settings_);
  return reply;
}

Json ResponsesOutput::final_response() const {
  const bool cut_off = is_cut_off(ending().finish);
  Json reply = response(cut_off ? "incomplete" : "completed");
  if (cut_off) reply["incomplete_details"] = {{"reason", "max_output_tokens"}};
  const Totals& counts = totals();
  reply["usage"] = {{"input_tokens", counts.prompt_tokens},
                    {"input_tokens_details",
                     {{"cached_tokens", counts.cached_tokens}, {"cache_write_tokens", 0}}},
                    {"output_tokens", counts.reply_tokens},
                    {"output_tokens_details", {{"reasoning_tokens", counts.reasoning_tokens}}},
                    {"total_tokens", counts.prompt_tokens + counts.reply_tokens}};
  add_prompt_ids(reply, 0);
  add_unparsed(reply, choices().front().written);
  add_report(reply);
  return reply;
}

}  // namespace

std::unique_ptr<Output> responses_output(ReplyShape shape, ToolOrigins origins, Json settings) {
  return std::make_unique<ResponsesOutput>(std::move(shape), std::move(origins),
                                           std::move(settings));
}

}  // namespace headrace::server
