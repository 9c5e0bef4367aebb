#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "engine/turns.h"

namespace headrace::engine {
namespace {

using backend::pages_for;

// The replies' share of time while prompts are being read, and when one side is all background.
constexpr double kReplyShare = 3.0 / 8;
constexpr double kBackgroundShare = 1.0 / 8;

std::vector<std::uint32_t> mask_of_real_tokens(const Limits& limits) {
  std::vector<std::uint32_t> mask((limits.vocabulary + 31) / 32);
  for (int token = 0; token < limits.token_count; ++token) mask[token / 32] |= 1U << token % 32;
  return mask;
}

bool all_background(const std::vector<Stream*>& streams) {
  return std::ranges::all_of(streams, [](const Stream* one) { return one->job->background(); });
}

}  // namespace

Scheduler::Scheduler(const model::Decoder& decoder, const Limits& limits, Drafters drafters,
                     const Clock& clock)
    : backend_(decoder.backend()),
      limits_(limits),
      clock_(clock),
      real_tokens_(mask_of_real_tokens(limits)),
      speculator_(std::move(drafters), limits_, clock),
      pass_(decoder, limits_, speculator_, real_tokens_),
      round_(decoder, limits_, speculator_, real_tokens_, clock) {
  // Both are stacks, so memory that has been touched is used again before any that has not.
  for (int page = limits.kv_pages; page-- > 0;) free_pages_.push_back(page);
  for (int slot = limits.capacity.sequences; slot-- > 0;) {
    free_states_.push_back(backend::StateId{slot});
  }
}

void Scheduler::step() {
  retire();
  reserve_pages();
  admit();
  sort_streams();

  const bool shared = !readers_.empty() && !repliers_.empty();
  const double share = reply_share();
  const double start = clock_();
  if (!repliers_.empty() && (!shared || owed_to_replies_ > 0)) {
    reply();
    owed_to_replies_ -= clock_() - start;
  } else if (!readers_.empty()) {
    read();
    owed_to_replies_ += (clock_() - start) * share / (1 - share);
  }
  if (!shared) owed_to_replies_ = 0;
  retire();
}

void Scheduler::finish_all(Finish reason, const std::string& error) {
  for (const Stream& stream : running_) stream.job->finish(reason, error);
  for (const auto& job : evicted_) job->finish(reason, error);
  for (const Waiting& waiting : waiting_) waiting.job->finish(reason, error);
  retire();
}

void Scheduler::retire() {
  const auto over = [](Job& job) {
    if (job.cancelled()) job.finish(Finish::cancelled);
    return job.finished();
  };
  for (const Stream& stream : running_) over(*stream.job);
  pass_.drop_if_abandoned();
  running_.remove_if([&](Stream& stream) {
    if (!stream.job->finished() || pass_.holds(stream)) return false;
    release(stream);
    return true;
  });
  std::erase_if(evicted_, [&](const auto& job) { return over(*job); });
  std::erase_if(waiting_, [&](const Waiting& waiting) { return over(*waiting.job); });
}

// Returns whether it now has pages for that many tokens.
bool Scheduler::take_pages(Stream& stream, int tokens) {
  while (std::ssize(stream.pages) < pages_for(tokens) && !free_pages_.empty()) {
    stream.pages.push_back(free_pages_.back());
    free_pages_.pop_back();
  }
  return std::ssize(stream.pages) >= pages_for(tokens);
}

void Scheduler::release(Stream& stream) {
  free_pages_.insert(free_pages_.end(), stream.pages.rbegin(), stream.pages.rend());
  free_states_.push_back(stream.state);
}

// The oldest stream always gets its pages in the end, since the window is no larger than the pool.
void Scheduler::reserve_pages() {
  for (auto stream = running_.begin(); stream != running_.end();) {
    Stream& newest = running_.back();
    // A pass cannot lose a stream, so a reply may have to wait for it to end.
    if (take_pages(*stream, stream->job->length()) || pass_.holds(newest)) {
      ++stream;
      continue;
    }
    log::info("the KV cache is full: a request of {} tokens waits, and will be read again",
              newest.job->length());
    if (&*stream == &newest) ++stream;
    release(newest);
    evicted_.push_front(std::move(newest.job));
    running_.pop_back();
  }
}

void Scheduler::admit() {
  for (; !evicted_.empty(); evicted_.pop_front()) {
    if (!try_to_start(evicted_.front())) return;
  }
  while (!waiting_.empty() && !free_states_.empty()) {
    const auto next = std::ranges::min_element(waiting_, {}, [](const Waiting& waiting) {
      return turn_order(kAdmissionPatience, waiting.job->background(), waiting.job->length(),
                        waiting.passed_over);
    });
    if (!try_to_start(next->job)) return;
    // Only the oldest of each kind ages, or a whole backlog would fall due at once.
    for (const bool background : {false, true}) {
      const auto oldest =
          std::ranges::find(waiting_.begin(), next, background,
                            [](const Waiting& waiting) { return waiting.job->background(); });
      if (oldest != next) ++oldest->passed_over;
    }
    waiting_.erase(next);
  }
}

bool Scheduler::try_to_start(std::unique_ptr<Job>& job) {
  // A page to spare for each stream that may yet need one keeps a request from starting only to be
  // put back.
  const auto may_grow = [](const Stream& stream) {
    return std::ssize(stream.pages) < pages_for(stream.job->most_length());
  };
  const auto needed = pages_for(job->length()) + std::ranges::count_if(running_, may_grow);
  if (free_states_.empty() || needed > std::ssize(free_pages_)) return false;

  Stream& stream = running_.emplace_back(Stream{std::move(job), free_states_.back(), {}});
  free_states_.pop_back();
  take_pages(stream, stream.job->length());
  stream.job->admitted();
  backend_.reset_state(stream.state);
  speculator_.start(stream);
  return true;
}

void Scheduler::sort_streams() {
  readers_.clear();
  repliers_.clear();
  for (Stream& stream : running_) {
    if (pass_.holds(stream) || !stream.replying()) {
      readers_.push_back(&stream);
    } else if (std::ssize(stream.pages) >= pages_for(stream.job->length())) {
      repliers_.push_back(&stream);
    }
  }
}

double Scheduler::reply_share() const {
  const bool replies_yield = all_background(repliers_);
  if (replies_yield == all_background(readers_)) return kReplyShare;
  return replies_yield ? kBackgroundShare : 1 - kBackgroundShare;
}

void Scheduler::reply() {
  // A different stream comes first each time, for when rows or probes are too few for all.
  const auto first = static_cast<std::ptrdiff_t>(next_replier_++ % repliers_.size());
  std::rotate(repliers_.begin(), repliers_.begin() + first, repliers_.end());
  const int streams = std::min(static_cast<int>(repliers_.size()), limits_.capacity.logit_rows);
  repliers_.resize(streams);
  // Drafts take only pages that are free.
  for (Stream* stream : repliers_) {
    const int drafts = std::min(round_.draft_room(streams), stream->job->draft_room());
    take_pages(*stream, stream->job->length() + drafts);
  }
  round_.run(repliers_);
}

void Scheduler::read() {
  if (!pass_.under_way()) pass_.start(readers_);
  if (pass_.under_way()) pass_.advance();
}

}  // namespace headrace::engine
