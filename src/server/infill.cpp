#include "server/infill.h"

#include <nlohmann/json.hpp>

#include "chat/infill.h"
#include "server/errors.h"

namespace headrace::server {
namespace {

std::string_view stop_type(chat::Finish finish) {
  if (is_cut_off(finish)) return "limit";
  return finish == chat::Finish::stop_string ? "word" : "eos";
}

class InfillOutput final : public Output {
 public:
  using Output::Output;

  void begin() override { keep_alive(); }
  void fail(const HttpError& error) override { send(describe_error(Vendor::openai, error)); }
  std::string whole() const override { return last(choices().front().written); }

 private:
  void write(std::size_t /*index*/, const Written& piece) override {
    if (shape().stream) send(serialise(part(piece)));
  }

  void end(std::size_t /*index*/) override { send(last({})); }

  void idle(const Json& extra) override {
    Json event = part({});
    event.update(extra);
    send(serialise(event));
  }

  Json part(const Written& written) const {
    Json reply{{"index", 0}, {"content", written.text.content}, {"stop", false}};
    add_unparsed(reply, written);
    add_running_timings(reply);
    return reply;
  }

  std::string last(const Written& written) const {
    const chat::Ending& ending = *choices().front().ending;
    Json reply = part(written);
    reply["stop"] = true;
    reply["model"] = shape().model;
    reply["stop_type"] = stop_type(ending.finish);
    reply["stopping_word"] = ending.stop_string;
    reply["tokens_evaluated"] = totals().prompt_tokens;
    reply["tokens_predicted"] = totals().reply_tokens;
    reply["tokens_cached"] = totals().cached_tokens;
    reply["truncated"] = false;
    add_prompt_ids(reply, 0);
    add_report(reply);
    return serialise(reply);
  }
};

}  // namespace

Request read_infill_request(const Field& body, const Served& served) {
  Request request{.prompt_field = "input_prefix",
                  .options = read_options(body, body["response_format"], served.model),
                  .output = std::make_unique<InfillOutput>(read_shape(body, served))};
  chat::Infill infill{.prefix = *body["input_prefix"].required().string(),
                      .suffix = *body["input_suffix"].required().string()};
  infill.prefix += body["prompt"].string().value_or("");
  for (const Field& file : body["input_extra"].list(kMaxMessages)) {
    infill.files.push_back({.name = file["filename"].string().value_or(""),
                            .text = *file["text"].required().string()});
  }
  request.prompts.push_back(
      chat::infill_prompt(served.model.tokenizer(), infill, most_counted_tokens(served.model)));
  return request;
}

}  // namespace headrace::server
