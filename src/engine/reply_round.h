#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/drafting/speculator.h"
#include "engine/limits.h"
#include "engine/stream.h"
#include "model/decoder.h"

namespace headrace::engine {

// One step for the replies under way: each one's last token, and then its drafts as tentative rows.
// Plain decoding is a round with no drafts.
class ReplyRound {
 public:
  ReplyRound(const model::Decoder& decoder, const Limits& limits, Speculator& speculator,
             std::span<const std::uint32_t> real_tokens, Clock clock);

  // The most drafts for each of this many streams.
  int draft_room(int streams) const;

  // At most Capacity::logit_rows streams. A stream gets no more drafts than its pages can hold.
  void run(std::span<Stream* const> streams);

 private:
  struct Part {
    Stream* stream;
    int first_row = 0;
    int rows = 0;
    bool wants_hidden = false;
  };

  void draft(std::span<Stream* const> streams);
  void add(Stream& stream);
  void report(const backend::StepResult& result);

  const model::Decoder& decoder_;
  const Limits& limits_;
  Speculator& speculator_;
  std::span<const std::uint32_t> real_tokens_;
  Clock clock_;
  std::vector<Speculator::Ask> asks_;
  std::vector<Part> parts_;
  StepLists lists_;
  std::vector<Progress> progress_;
};

}  // namespace headrace::engine
