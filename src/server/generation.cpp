#include "server/generation.h"

#include <chrono>
#include <utility>

#include "server/errors.h"

namespace headrace::server {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kKeepAliveInterval{5};
constexpr std::chrono::milliseconds kPatienceForStart{100};

}  // namespace

Generation::Generation(Exchange& exchange, RequestReader read, const Field& body,
                       const Served& served)
    : exchange_(exchange) {
  const Vendor vendor = vendor_of(exchange);
  const int window = served.model.description().context;
  Request request{.prompt_field = "prompt", .options = {}};
  try {
    request = read(body, served);
    output_ = std::move(request.output);
    if (request.conversation) {
      // Claude Code reads the count out of the error.
      const std::size_t most =
          vendor == Vendor::anthropic ? kMaxCountedTokens : most_counted_tokens(served.model);
      request.prompts.push_back(served.model.prompts().build(*request.conversation, most));
    }
    start(request, served.model);
  } catch (const text::TooManyTokens& error) {
    overflow_ = past_the_window(vendor, window, error.most + 1, request.prompt_field,
                                " (Counting stopped there.)");
  } catch (const engine::PromptTooLong& error) {
    overflow_ = past_the_window(vendor, window, error.tokens, request.prompt_field);
  } catch (const engine::QueueFull& error) {
    throw HttpError(503, error.what(), "queue_full");
  }
  if (overflow_ && !(output_ && output_->streams_overflow())) throw HttpError(*overflow_);
}

void Generation::start(Request& request, chat::Model& model) {
  const chat::Wake wake{.call = exchange_.waker(), .on_deltas = output_->shape().stream};
  prompt_field_ = request.prompt_field;
  for (chat::Prompt& prompt : request.prompts) {
    prompt.notices.insert(prompt.notices.end(), request.notices.begin(), request.notices.end());
    output_->expect(prompt);
    replies_.push_back(model.generate(std::move(prompt), request.options, wake));
  }
}

void Generation::send() {
  if (output_->shape().stream) {
    stream();
  } else {
    output_->begin();
    while (!output_->finished()) {
      exchange_.wait(std::chrono::hours(1));
      collect();
    }
    exchange_.respond(200, output_->whole());
  }
  exchange_.note(output_->summary());
}

// A request that has to queue gets its first event without the count.
void Generation::await_start() {
  const Clock::time_point due = Clock::now() + kPatienceForStart;
  while (Clock::now() < due) {
    exchange_.wait(std::chrono::ceil<std::chrono::milliseconds>(due - Clock::now()));
    if (const std::optional<chat::Start> start = replies_.front().take_start()) {
      output_->start(0, *start, prompt_field_);
      return;
    }
  }
}

void Generation::collect() {
  for (std::size_t i = 0; i < replies_.size(); ++i) {
    chat::Events events = replies_[i].take();
    if (events.start) output_->start(i, *events.start, prompt_field_);
    output_->add(i, std::move(events));
  }
}

void Generation::stream() {
  try {
    if (overflow_) throw HttpError(*overflow_);
    if (output_->begins_with_usage()) await_start();
    output_->begin();
    collect();  // That wait may have taken the only wake.
    exchange_.stream(output_->take_events());
    Clock::time_point due = Clock::now() + kKeepAliveInterval;
    while (!output_->finished()) {
      exchange_.wait(std::chrono::ceil<std::chrono::milliseconds>(due - Clock::now()));
      collect();
      std::string events = output_->take_events();
      if (events.empty()) {
        if (Clock::now() < due) continue;
        output_->keep_alive();
        events = output_->take_events();
      }
      exchange_.stream(events);
      due = Clock::now() + kKeepAliveInterval;
    }
  } catch (const Disconnected&) {
    throw;
  } catch (const std::exception& error) {
    const auto* known = dynamic_cast<const HttpError*>(&error);
    output_->fail(known != nullptr ? *known : HttpError(500, error.what()));
    exchange_.stream(output_->take_events());
    throw;  // For the log.
  }
}

}  // namespace headrace::server
