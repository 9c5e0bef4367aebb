#include "server/api.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <mutex>
#include <string_view>
#include <utility>

#include "server/openai_reply.h"
#include "text/utf8.h"

namespace headrace::server {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kKeepAliveInterval{5};
constexpr std::size_t kLargeBodyBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxTokenizedIds = std::size_t{1} << 23;
constexpr std::string_view kModelPath = "/v1/models/";

// Agents recognise this wording, and compact their history.
HttpError past_the_window(Endpoint endpoint, int window, const std::string& count) {
  return {400,
          fmt::format("This model's maximum context length is {} tokens. However, your messages "
                      "resulted in {} tokens. Please reduce the length of the messages.",
                      window, count),
          "context_length_exceeded", endpoint == Endpoint::chat ? "messages" : "prompt"};
}

std::vector<chat::Reply> start_replies(chat::Model& model, OpenAiRequest& request,
                                       const chat::Wake& wake) {
  std::vector<chat::Reply> replies;
  try {
    for (chat::Prompt& prompt : request.prompts) {
      replies.push_back(model.generate(std::move(prompt), request.options, wake));
    }
  } catch (const engine::PromptTooLong& error) {
    throw past_the_window(request.shape.endpoint, error.context, std::to_string(error.tokens));
  } catch (const engine::QueueFull& error) {
    throw HttpError(503, error.what(), "queue_full");
  }
  return replies;
}

std::string next_chunks(std::vector<chat::Reply>& replies, OpenAiReply& output) {
  std::string chunks;
  for (std::size_t i = 0; i < replies.size(); ++i) chunks += output.add(i, replies[i].take());
  return chunks;
}

void send_whole(Exchange& exchange, std::vector<chat::Reply>& replies, OpenAiReply& output) {
  while (!output.finished()) {
    exchange.wait(std::chrono::hours(1));
    next_chunks(replies, output);
  }
  exchange.respond(200, output.whole());
}

void send_stream(Exchange& exchange, std::vector<chat::Reply>& replies, OpenAiReply& output) {
  exchange.stream(output.first_chunks());
  Clock::time_point due = Clock::now() + kKeepAliveInterval;
  while (!output.finished()) {
    exchange.wait(std::chrono::ceil<std::chrono::milliseconds>(due - Clock::now()));
    const std::string chunks = next_chunks(replies, output);
    if (chunks.empty() && Clock::now() < due) continue;
    exchange.stream(chunks.empty() ? output.keep_alive_chunk() : chunks);
    due = Clock::now() + kKeepAliveInterval;
  }
  exchange.stream(output.last_chunks());
}

// llama-server sends `content`, and vLLM `prompt` or `messages`; their defaults differ.
std::vector<Token> read_tokenized(const Field& body, const chat::Model& model, std::size_t most) {
  if (body["messages"]) return model.prompts().build(read_conversation(body), most).tokens;
  const Field add_special = body.first_of({"add_special", "add_special_tokens"});
  return model.tokenizer().encode(*body.first_of({"content", "prompt"}).required().string(),
                                  {.add_special = add_special.boolean().value_or(!body["content"]),
                                   .parse_special = body["parse_special"].boolean().value_or(true),
                                   .most_tokens = most});
}

Json tokenize_reply(const Field& body, const chat::Model& model) {
  const bool pieces = body["with_pieces"].boolean().value_or(false);
  const bool strings = body["return_token_strs"].boolean().value_or(false);
  const std::vector<Token> tokens =
      read_tokenized(body, model, pieces || strings ? kMaxListedTokens : kMaxTokenizedIds);
  Json reply{{"count", tokens.size()}, {"max_model_len", model.description().context}};
  if (strings) reply["token_strs"] = Json::array();
  reply["tokens"] = Json::array();
  for (const Token token : tokens) {
    const std::string_view bytes = model.tokenizer().bytes(token);
    if (strings) reply["token_strs"].push_back(bytes);
    if (!pieces) {
      reply["tokens"].push_back(token);
    } else if (text::is_valid_utf8(bytes)) {
      reply["tokens"].push_back({{"id", token}, {"piece", bytes}});
    } else {
      const std::vector<std::uint8_t> values(bytes.begin(), bytes.end());
      reply["tokens"].push_back({{"id", token}, {"piece", values}});
    }
  }
  return reply;
}

}  // namespace

Api::Api(Access access, std::vector<std::string> aliases)
    : access_(std::move(access)), names_(std::move(aliases)), created_(std::time(nullptr)) {}

void Api::serve(chat::Model& model) {
  if (names_.empty()) names_.push_back(model.name());
  model_ = &model;
}

void Api::handle(Exchange& exchange) {
  struct Route {
    std::string_view method;
    std::string_view path;
    void (Api::*answer)(Exchange&);
    bool needs_key = true;
  };
  static constexpr std::array kRoutes{
      Route{"GET", "/", &Api::greet, false},
      Route{"GET", "/health", &Api::report_health, false},
      Route{"GET", "/v1/health", &Api::report_health, false},
      Route{"GET", "/v1/models", &Api::list_models},
      Route{"GET", kModelPath, &Api::show_model},
      Route{"POST", "/v1/chat/completions", &Api::complete_chat},
      Route{"POST", "/v1/completions", &Api::complete_text},
      Route{"POST", "/tokenize", &Api::tokenize},
      Route{"POST", "/detokenize", &Api::detokenize},
      Route{"POST", "/apply-template", &Api::apply_template},
  };
  const auto find_route = [](std::string_view wanted) {
    return std::ranges::find(kRoutes, wanted, &Route::path);
  };

  if (!access_.admit(exchange)) return;
  std::string_view path = exchange.path();
  if (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  if (path.starts_with(kModelPath)) path = kModelPath;
  const auto* route = find_route(path);
  if (route == kRoutes.end() || route->needs_key) access_.authenticate(exchange);
  if (route == kRoutes.end()) {
    const bool lacks_version = find_route(fmt::format("/v1{}", path)) != kRoutes.end();
    throw HttpError(404,
                    fmt::format("there is no route {}{}", path,
                                lacks_version ? "; end the base URL with /v1" : ""),
                    "not_found");
  }
  if (route->method != (exchange.method() == "HEAD" ? "GET" : exchange.method())) {
    exchange.add_header("Allow", route->method == "GET" ? "GET, HEAD" : route->method);
    throw HttpError(405, fmt::format("{} takes {}, not {}", path, route->method, exchange.method()),
                    "method_not_allowed");
  }
  (this->*route->answer)(exchange);
}

std::string Api::error_body(const Exchange& /*exchange*/, const HttpError& error) const {
  return openai_error_body(error);
}

std::string Api::error_event(const Exchange& exchange, const HttpError& error) const {
  return server_sent_event(error_body(exchange, error));
}

chat::Model& Api::model() const {
  chat::Model* loaded = model_;
  if (loaded == nullptr) throw HttpError(503, "the model is still loading", "model_loading");
  return *loaded;
}

void Api::with_body(Exchange& exchange, const std::function<void(const Field&)>& use) {
  const std::string text = exchange.read_body();
  // Parsed and tokenised, a body takes many times its size, so bodies take turns. Large ones have
  // a queue of their own, where they cannot hold up the rest.
  const std::lock_guard turn(text.size() > kLargeBodyBytes ? parsing_large_ : parsing_);
  exchange.wait({});  // The client may have left meanwhile.
  const Json body = parse_json(text, "the body");
  use(Field(body));
}

void Api::greet(Exchange& exchange) { exchange.respond(200, R"({"name":"headrace"})"); }

void Api::report_health(Exchange& exchange) {
  model();
  exchange.respond(200, R"({"status":"ok"})");
}

void Api::list_models(Exchange& exchange) {
  model();
  Json list = Json::array();
  for (const std::string& name : names_) list.push_back(describe_model(name));
  exchange.respond(200, serialise({{"object", "list"}, {"data", list}}));
}

void Api::show_model(Exchange& exchange) {
  model();
  const std::string name(exchange.path().substr(kModelPath.size()));
  if (std::find(names_.begin(), names_.end(), name) == names_.end()) {
    throw HttpError(404, fmt::format("there is no model '{}'", name), "model_not_found", "model");
  }
  exchange.respond(200, serialise(describe_model(name)));
}

void Api::complete_chat(Exchange& exchange) { generate(exchange, Endpoint::chat); }

void Api::complete_text(Exchange& exchange) { generate(exchange, Endpoint::completions); }

void Api::tokenize(Exchange& exchange) {
  std::string reply;
  with_body(exchange, [&](const Field& body) { reply = serialise(tokenize_reply(body, model())); });
  exchange.respond(200, reply);
}

void Api::detokenize(Exchange& exchange) {
  std::string text;
  with_body(exchange, [&](const Field& body) {
    const int vocabulary = model().description().vocabulary;
    text =
        model().tokenizer().decode(body["tokens"].required().tokens(vocabulary, kMaxListedTokens));
  });
  exchange.respond(200, serialise({{"content", text}, {"prompt", text}}));
}

void Api::apply_template(Exchange& exchange) {
  std::string text;
  with_body(exchange,
            [&](const Field& body) { text = model().prompts().render(read_conversation(body)); });
  exchange.respond(200, serialise({{"prompt", text}}));
}

Json Api::describe_model(const std::string& name) const {
  const int window = model().description().context;
  return {{"id", name},
          {"object", "model"},
          {"created", created_},
          {"owned_by", "headrace"},
          {"max_model_len", window},
          {"context_length", window}};
}

void Api::generate(Exchange& exchange, Endpoint endpoint) {
  chat::Model& loaded = model();
  OpenAiRequest request;
  with_body(exchange, [&](const Field& body) {
    try {
      request = read_openai_request(endpoint, body, loaded, names_.front());
    } catch (const text::TooManyTokens& error) {
      throw past_the_window(endpoint, loaded.description().context,
                            fmt::format("more than {}", error.most));
    }
  });
  OpenAiReply output(request, loaded.tokenizer());
  // Whatever unwinds past these, such as a disconnect, cancels them.
  std::vector<chat::Reply> replies =
      start_replies(loaded, request, {.call = exchange.waker(), .on_deltas = request.shape.stream});
  if (request.shape.stream) {
    send_stream(exchange, replies, output);
  } else {
    send_whole(exchange, replies, output);
  }
  exchange.note(output.summary());
}

}  // namespace headrace::server
