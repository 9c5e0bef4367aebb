// What a reply says: a piece of it as it is written, or all of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace headrace::chat {

// Part of a tool call, or all of it. Calls never interleave, and nothing comes between the parts
// of one.
struct CallText {
  int index = 0;                         // From 0, in the order of writing.
  std::optional<std::string> name = {};  // In the first part only.
  std::string arguments = {};            // The parts join to a JSON object, "{}" at the least.
  bool ends = false;  // In the last part. A call that was cut off has none, and its JSON is open.

  bool operator==(const CallText&) const = default;
};

// In a piece of a reply, the members were written in this order. No reasoning follows content or a
// call, but content may follow a call in a later piece.
struct ReplyText {
  std::string reasoning = {};
  std::string content = {};
  std::vector<CallText> calls = {};

  // Joins the next piece on, so that each call has one entry.
  void append(const ReplyText& next) {
    reasoning += next.reasoning;
    content += next.content;
    for (const CallText& part : next.calls) {
      if (calls.empty() || calls.back().index != part.index) {
        calls.push_back(part);
      } else {
        calls.back().arguments += part.arguments;
        calls.back().ends = part.ends;
      }
    }
  }

  bool operator==(const ReplyText&) const = default;
};

}  // namespace headrace::chat
