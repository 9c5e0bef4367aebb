#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "engine/clock.h"
#include "engine/drafting/speculator.h"
#include "engine/limits.h"
#include "engine/prompt_pass.h"
#include "engine/reply_round.h"
#include "model/decoder.h"

namespace headrace::engine {

// Admits requests, lends them memory, and shares time between prompts and replies. When KV pages
// run out, the newest stream gives its pages up and is computed again later, which gives the same
// bits.
class Scheduler {
 public:
  Scheduler(const model::Decoder& decoder, const Limits& limits, Drafters drafters,
            const Clock& clock = steady_seconds);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;

  void add(std::unique_ptr<Job> job) { waiting_.push_back({std::move(job)}); }
  bool idle() const { return waiting_.empty() && evicted_.empty() && running_.empty(); }

  // Runs a round of the replies, or a layer of the prompts, and reports its results.
  void step();

  void finish_all(Finish reason, const std::string& error = {});

 private:
  struct Waiting {
    std::unique_ptr<Job> job;
    int passed_over = 0;  // By later requests.
  };

  void retire();
  void reserve_pages();
  bool take_pages(Stream& stream, int tokens);
  void release(Stream& stream);
  void admit();
  bool try_to_start(std::unique_ptr<Job>& job);
  void sort_streams();
  double reply_share() const;
  void reply();
  void read();

  backend::Backend& backend_;
  const Limits limits_;
  Clock clock_;
  std::vector<std::uint32_t> real_tokens_;
  Speculator speculator_;
  PromptPass pass_;
  ReplyRound round_;

  std::vector<int> free_pages_;
  std::vector<backend::StateId> free_states_;
  std::deque<Waiting> waiting_;               // In order of arrival.
  std::deque<std::unique_ptr<Job>> evicted_;  // Oldest first, and all newer than the running.
  std::list<Stream> running_;                 // Oldest first.
  std::vector<Stream*> readers_;
  std::vector<Stream*> repliers_;
  double owed_to_replies_ = 0;  // Seconds.
  std::size_t next_replier_ = 0;
};

}  // namespace headrace::engine
