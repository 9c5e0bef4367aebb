#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backend/backend.h"
#include "engine/job.h"
#include "engine/loaded_model.h"
#include "model/decoder.h"

namespace headrace::engine {

// Decides which rows make up each step. Requests start in order of arrival. When KV pages run out,
// the newest gives its pages up and is computed again later, which gives the same bits.
class Scheduler {
 public:
  Scheduler(backend::Backend& backend, const model::Decoder& decoder, const Limits& limits);

  void add(std::unique_ptr<Job> job) { waiting_.push_back(std::move(job)); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  bool idle() const { return waiting_.empty() && running_.empty(); }

  // Runs one step and reports its results.
  void step();

  void finish_all(Finish reason, const std::string& error = {});

 private:
  struct Running {
    std::unique_ptr<Job> job;
    backend::StateId state{};
    std::vector<int> pages;
    int computed = 0;  // Tokens whose keys, values and state are held.

    int unread() const { return job->length() - computed; }
  };

  void retire();
  void admit();
  void reserve_pages();
  void release(Running& running);
  void build_step();
  void add_rows(Running& running, int count);

  backend::Backend& backend_;
  const model::Decoder& decoder_;
  backend::Capacity capacity_;
  std::vector<std::uint32_t> real_tokens_;
  std::vector<int> free_pages_;
  std::vector<backend::StateId> free_states_;
  std::deque<std::unique_ptr<Job>> waiting_;
  std::vector<Running> running_;  // Oldest first.

  // The step being built.
  std::vector<std::pair<int, Running*>> by_need_;
  std::vector<backend::Sequence> sequences_;
  std::vector<backend::Row> rows_;
  std::vector<backend::SampleRequest> samples_;
  std::vector<Job*> sample_owners_;
};

}  // namespace headrace::engine
