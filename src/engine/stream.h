#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "backend/step.h"
#include "engine/job.h"

namespace headrace::engine {

// A job that has been admitted, and the memory that it holds.
struct Stream {
  std::unique_ptr<Job> job;
  backend::StateId state{};
  std::vector<int> pages;
  int computed = 0;     // Tokens whose keys, values and state are held.
  int passed_over = 0;  // Prompt passes since one last took its rows.

  std::size_t slot() const { return static_cast<std::size_t>(state); }
  int unread() const { return job->length() - computed; }
  // Otherwise it is reading its prompt, or reading its reply again.
  bool replying() const { return job->reply_length() > 0 && unread() == 1; }
};

// The lists that a step points to.
struct StepLists {
  std::vector<backend::Sequence> sequences;
  std::vector<backend::Row> rows;
  std::vector<backend::SampleRequest> samples;

  backend::Step step() const { return {sequences, rows, samples}; }

  void clear() {
    sequences.clear();
    rows.clear();
    samples.clear();
  }

  // Adds a row to the last sequence.
  backend::Row& add_row(Token token, int index, backend::Role role) {
    const int sequence = static_cast<int>(sequences.size()) - 1;
    return rows.emplace_back(backend::text_row(sequence, token, index, role));
  }
};

}  // namespace headrace::engine
