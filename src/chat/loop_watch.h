#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/token.h"

namespace headrace::chat {

// Notices a thought that goes round in circles. A phrase is a fixed number of tokens in a row, and
// a stale run is a stretch with no phrase that is new to the thought. Any new row, item or edit
// ends a run, and a passage that is quoted again holds each of its phrases once. A loop is a long
// run of few phrases, in whatever order.
class LoopWatch {
 public:
  void push(Token token, std::string_view bytes);
  void pop();

  bool looping() const;

 private:
  // The stale run that ends with a token.
  struct Step {
    Token token = 0;
    std::uint64_t phrase = 0;
    int last_seen = -1;  // Where the phrase ended before.
    int length = 0;
    int phrases = 0;
    int words = 0;
  };

  std::vector<Step> steps_;
  std::unordered_map<std::uint64_t, int> last_seen_;
};

}  // namespace headrace::chat
