#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/step.h"
#include "engine/request.h"

namespace headrace::engine {

// A request on its way through the engine: its tokens so far, and the rules for the next one.
class Job {
 public:
  Job(Request request, std::shared_ptr<Listener> listener, Ticket ticket, int context);

  bool cancelled() const { return ticket_.cancelled(); }
  bool finished() const { return listener_ == nullptr; }

  // The prompt, then the reply.
  std::span<const Token> tokens() const { return tokens_; }
  int length() const { return static_cast<int>(tokens_.size()); }

  backend::Role role(int index) const {
    return index < prompt_length_ ? backend::Role::prompt : backend::Role::reply;
  }

  // Whether the logits of the row at `index` are still needed. Those of a row that is being
  // computed a second time are not.
  bool wants_logits(int index) const;

  // What to make of them, given the tokens that any reply may hold. It stays valid until take().
  backend::SampleRequest sample_request(int index, std::span<const std::uint32_t> real_tokens);

  // Reports the samples asked for, in order. It may finish the job.
  void take(const Sample& sample);

  void admitted();
  void finish(Finish reason, std::string error = {});

 private:
  using Clock = std::chrono::steady_clock;

  std::span<const std::uint32_t> allowed_tokens(std::span<const std::uint32_t> real_tokens);
  void take_reply_token(const Sample& sample);
  int reply_length() const { return length() - prompt_length_; }

  Request request_;
  std::shared_ptr<Listener> listener_;
  Ticket ticket_;
  std::vector<Token> tokens_;
  int prompt_length_;
  int next_scored_;  // The first prompt row whose successor has yet to be scored.
  std::vector<std::uint32_t> allowed_;
  Clock::time_point submitted_ = Clock::now();
  std::optional<Clock::time_point> admitted_;
  std::optional<Clock::time_point> first_token_;
};

}  // namespace headrace::engine
