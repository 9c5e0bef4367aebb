#include "engine/job.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace headrace::engine {

Job::Job(Request request, std::shared_ptr<Listener> listener, Ticket ticket, int context)
    : request_(std::move(request)),
      listener_(std::move(listener)),
      ticket_(std::move(ticket)),
      tokens_(std::move(request_.prompt)),
      prompt_length_(length()),
      next_scored_(request_.score_prompt ? 0 : prompt_length_ - 1) {
  request_.max_tokens = std::min(request_.max_tokens, context - prompt_length_);
}

bool Job::wants_logits(int index) const {
  return index + 1 == length() || (index >= next_scored_ && index + 1 < prompt_length_);
}

backend::SampleRequest Job::sample_request(int index, std::span<const std::uint32_t> real_tokens) {
  backend::SampleRequest sample;
  sample.params = &request_.sampling;
  sample.history = tokens().first(index + 1);
  sample.prompt_length = prompt_length_;
  sample.top_logprobs = request_.top_logprobs;
  if (index + 1 < length()) {
    sample.forced = tokens_[index + 1];
    sample.top_logprobs = request_.top_logprobs.value_or(0);
    return sample;
  }
  if (request_.constraint) sample.forced = request_.constraint->forced();
  if (!sample.forced) sample.allowed = allowed_tokens(real_tokens);
  return sample;
}

std::span<const std::uint32_t> Job::allowed_tokens(std::span<const std::uint32_t> real_tokens) {
  const bool too_short = reply_length() < request_.min_tokens;
  if (!too_short && !request_.constraint) return real_tokens;

  allowed_.assign(real_tokens.begin(), real_tokens.end());
  if (too_short) {
    for (const Token token : request_.stop_tokens) allowed_[token / 32] &= ~(1U << token % 32);
  }
  if (request_.constraint) request_.constraint->mask(allowed_);
  if (std::ranges::all_of(allowed_, [](std::uint32_t bits) { return bits == 0; })) {
    fail("the request's constraints allow no token after {} tokens of the reply", reply_length());
  }
  return allowed_;
}

void Job::take(const Sample& sample) {
  if (!sample.finite) {
    fail("the model's logits are not finite; its weights may be damaged");
  }
  if (next_scored_ + 1 < prompt_length_) {
    ++next_scored_;
    listener_->on_prompt_token(sample);
  } else if (request_.max_tokens <= 0) {
    finish(Finish::length);
  } else {
    take_reply_token(sample);
  }
}

void Job::take_reply_token(const Sample& sample) {
  const Token token = sample.chosen.token;
  if (!first_token_) first_token_ = Clock::now();
  tokens_.push_back(token);
  if (request_.constraint) request_.constraint->advance(token);

  const bool go_on = listener_->on_token(sample);
  if (std::ranges::count(request_.stop_tokens, token) > 0) {
    finish(Finish::stop_token);
  } else if (!go_on) {
    finish(Finish::listener);
  } else if (reply_length() >= request_.max_tokens) {
    finish(Finish::length);
  }
}

void Job::admitted() {
  if (!admitted_) admitted_ = Clock::now();
}

void Job::finish(Finish reason, std::string error) {
  if (finished()) return;
  const Clock::time_point now = Clock::now();
  const auto milliseconds = [](Clock::time_point from, Clock::time_point to) {
    return std::chrono::duration<double, std::milli>(to - from).count();
  };
  const Outcome outcome{
      .finish = reason,
      .error = std::move(error),
      .prompt_tokens = prompt_length_,
      .reply_tokens = reply_length(),
      .queue_ms = milliseconds(submitted_, admitted_.value_or(now)),
      .prompt_ms = milliseconds(admitted_.value_or(now), first_token_.value_or(now)),
      .reply_ms = milliseconds(first_token_.value_or(now), now)};
  try {
    std::exchange(listener_, nullptr)->on_finish(outcome);
  } catch (const std::exception& failure) {
    log::error("a request's result was lost: {}", failure.what());
  }
}

}  // namespace headrace::engine
