#pragma once

#include <numeric>
#include <span>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "model/decoder.h"

namespace headrace::testing {

// A decoder on the CPU, with a fixed run of pages for each sequence.
class Rig {
 public:
  static constexpr int kSequences = 3;
  static constexpr int kTentativeRows = 5;

  Rig(const checkpoint::Architecture& architecture, const checkpoint::DecoderTensors& tensors,
      const backend::cpu::Kernels& kernels, int threads, int rows, int context = 1024,
      backend::KvTypes kv = {})
      : backend_(backend::cpu::make_backend(
            architecture, {rows, rows, kSequences, kTentativeRows, false, kv}, kernels, threads)),
        decoder_(architecture, tensors, *backend_),
        pages_(kSequences * backend::pages_for(context)) {
    backend_->load(static_cast<int>(pages_.size()), [](std::uint64_t) {});
    // Backwards, so that nothing can rely on a sequence's pages being in order.
    std::iota(pages_.rbegin(), pages_.rend(), 0);
    const std::size_t each = pages_.size() / kSequences;
    for (int i = 0; i < kSequences; ++i) {
      sequences_.push_back({backend::StateId{i}, std::span(pages_).subspan(i * each, each)});
    }
  }

  backend::Backend& backend() { return *backend_; }
  backend::Sequence& sequence(int index) { return sequences_[index]; }

  // Lists the likeliest tokens for each row that wants logits.
  backend::StepResult run(std::span<const backend::Row> rows) {
    backend::SampleRequest request;
    request.forced = 0;
    request.top_logprobs = backend::kMaxTopLogprobs;
    std::vector<backend::SampleRequest> samples;
    for (const backend::Row& row : rows) {
      if (row.wants_logits) samples.push_back(request);
    }
    decoder_.launch({sequences_, rows, samples});
    return backend_->finish();
  }

  // Reads `tokens` from the start as sequence 0, and scores every `stride`-th row.
  std::vector<backend::Sample> read(std::span<const Token> tokens, int chunk, int stride = 1) {
    backend_->reset_state(sequences_[0].state);
    std::vector<backend::Sample> samples;
    std::vector<backend::Row> rows;
    for (int index = 0; index < std::ssize(tokens); ++index) {
      rows.push_back(backend::text_row(0, tokens[index], index, backend::Role::prompt));
      rows.back().wants_logits = (index + 1) % stride == 0;
      if (std::ssize(rows) < chunk && index + 1 < std::ssize(tokens)) continue;
      for (const backend::Sample& sample : run(rows).samples) samples.push_back(sample);
      rows.clear();
    }
    return samples;
  }

 private:
  std::unique_ptr<backend::Backend> backend_;
  model::Decoder decoder_;
  std::vector<int> pages_;
  std::vector<backend::Sequence> sequences_;
};

inline constexpr std::uint64_t kEmptyDigest = 0xcbf29ce484222325;

// FNV-1a.
inline std::uint64_t digest(std::span<const std::byte> bytes, std::uint64_t hash = kEmptyDigest) {
  for (const std::byte byte : bytes)
    hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3;
  return hash;
}

// Of the ids and the bits of the log-probabilities.
inline std::uint64_t digest(std::span<const backend::Sample> samples) {
  std::uint64_t hash = kEmptyDigest;
  for (const backend::Sample& sample : samples) hash = digest(std::as_bytes(sample.top()), hash);
  return hash;
}

}  // namespace headrace::testing
