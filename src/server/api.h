#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "chat/model.h"
#include "server/access.h"
#include "server/field.h"
#include "server/http.h"
#include "server/openai_request.h"
#include "server/turnstile.h"

namespace headrace::server {

// The routes, and who may use them.
class Api final : public Handler {
 public:
  // With no aliases, the model goes by its own name.
  Api(Access access, std::vector<std::string> aliases);

  // Until this is called, the answer is 503. The model must outlive every request.
  void serve(chat::Model& model);

  void handle(Exchange& exchange) override;
  std::string error_body(const Exchange& exchange, const HttpError& error) const override;
  std::string error_event(const Exchange& exchange, const HttpError& error) const override;

 private:
  chat::Model& model() const;
  void with_body(Exchange& exchange, const std::function<void(const Field&)>& use);

  void greet(Exchange& exchange);
  void report_health(Exchange& exchange);
  void list_models(Exchange& exchange);
  void show_model(Exchange& exchange);
  void complete_chat(Exchange& exchange);
  void complete_text(Exchange& exchange);
  void tokenize(Exchange& exchange);
  void detokenize(Exchange& exchange);
  void apply_template(Exchange& exchange);

  Json describe_model(const std::string& name) const;
  void generate(Exchange& exchange, Endpoint endpoint);

  Access access_;
  std::vector<std::string> names_;
  std::int64_t created_;
  std::atomic<chat::Model*> model_ = nullptr;
  Turnstile parsing_{8};
  Turnstile parsing_large_{1};
};

}  // namespace headrace::server
