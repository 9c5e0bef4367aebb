#include "engine/scheduler.h"

#include <algorithm>
#include <exception>

#include "base/log.h"

namespace headrace::engine {
namespace {

using backend::pages_for;

// Whatever goes wrong in one request's own code ends that request alone.
template <class Work>
void for_job(Job& job, const Work& work) {
  try {
    if (!job.finished()) work();
  } catch (const std::exception& failure) {
    job.finish(Finish::failed, failure.what());
  }
}

}  // namespace

Scheduler::Scheduler(backend::Backend& backend, const model::Decoder& decoder, const Limits& limits)
    : backend_(backend),
      decoder_(decoder),
      capacity_(limits.capacity),
      real_tokens_((limits.vocabulary + 31) / 32) {
  for (int token = 0; token < limits.token_count; ++token)
    real_tokens_[token / 32] |= 1U << token % 32;
  // Both are stacks, so memory that has been touched is used again before any that has not.
  for (int page = limits.kv_pages; page-- > 0;) free_pages_.push_back(page);
  for (int slot = capacity_.sequences; slot-- > 0;) free_states_.push_back(backend::StateId{slot});
}

void Scheduler::step() {
  retire();
  reserve_pages();
  admit();

  build_step();
  if (!rows_.empty()) {
    decoder_.launch({sequences_, rows_, samples_});
    const backend::StepResult result = backend_.finish();
    for (std::size_t i = 0; Job * job : sample_owners_) {
      const Sample& sample = result.samples[i++];
      for_job(*job, [&] { job->take(sample); });
    }
  }
  retire();
}

void Scheduler::finish_all(Finish reason, const std::string& error) {
  for (const Running& running : running_) running.job->finish(reason, error);
  for (const auto& job : waiting_) job->finish(reason, error);
  retire();
}

void Scheduler::retire() {
  const auto over = [](Job& job) {
    if (job.cancelled()) job.finish(Finish::cancelled);
    return job.finished();
  };
  for (Running& running : running_) {
    if (over(*running.job)) release(running);
  }
  std::erase_if(running_, [](const Running& running) { return running.job->finished(); });
  std::erase_if(waiting_, [&](const auto& job) { return over(*job); });
}

void Scheduler::release(Running& running) {
  free_pages_.insert(free_pages_.end(), running.pages.rbegin(), running.pages.rend());
  free_states_.push_back(running.state);
}

// The oldest request always gets its pages, since the window is no larger than the pool.
void Scheduler::reserve_pages() {
  for (std::size_t i = 0; i < running_.size();) {
    Running& running = running_[i];
    if (std::ssize(running.pages) >= pages_for(running.job->length())) {
      ++i;
    } else if (!free_pages_.empty()) {
      running.pages.push_back(free_pages_.back());
      free_pages_.pop_back();
    } else {
      Running& newest = running_.back();
      log::info("the KV cache is full: a request of {} tokens waits, and will be read again",
                newest.job->length());
      release(newest);
      waiting_.push_front(std::move(newest.job));
      running_.pop_back();
    }
  }
}

void Scheduler::admit() {
  while (!waiting_.empty() && !free_states_.empty()) {
    // A page to spare for each reply under way keeps a request from starting only to be put back.
    const auto needed = pages_for(waiting_.front()->length()) + std::ssize(running_);
    if (needed > std::ssize(free_pages_)) return;

    running_.push_back({std::move(waiting_.front()), free_states_.back(), {}});
    waiting_.pop_front();
    free_states_.pop_back();
    running_.back().job->admitted();
    backend_.reset_state(running_.back().state);
    reserve_pages();
  }
}

// Each request may take an even share of the rows that those with less to read have left. So a
// reply or a short prompt never waits for a long prompt, and a long one still advances.
void Scheduler::build_step() {
  sequences_.clear();
  rows_.clear();
  samples_.clear();
  sample_owners_.clear();
  by_need_.clear();
  for (Running& running : running_) by_need_.emplace_back(running.unread(), &running);
  std::ranges::sort(by_need_);
  for (int sharers = static_cast<int>(by_need_.size()); const auto& [unread, running] : by_need_) {
    const int left = capacity_.rows - static_cast<int>(rows_.size());
    add_rows(*running, std::min(unread, (left + sharers - 1) / sharers));
    --sharers;
  }
}

void Scheduler::add_rows(Running& running, int count) {
  Job& job = *running.job;
  const int sequence = static_cast<int>(sequences_.size());
  sequences_.push_back({running.state, running.pages});
  for_job(job, [&] {
    for (const int end = running.computed + count; running.computed < end; ++running.computed) {
      const int index = running.computed;
      backend::Row row = backend::text_row(sequence, job.tokens()[index], index, job.role(index));
      row.wants_logits = job.wants_logits(index);
      if (row.wants_logits) {
        if (std::ssize(samples_) == capacity_.logit_rows) return;
        samples_.push_back(job.sample_request(index, real_tokens_));
        sample_owners_.push_back(&job);
      }
      rows_.push_back(row);
    }
  });
}

}  // namespace headrace::engine
