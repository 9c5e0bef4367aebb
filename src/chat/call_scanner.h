// Finds the name and the arguments of one tool call, in Qwen's XML form or its JSON form.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "chat/markup.h"

namespace headrace::chat {

enum class Spelling : std::uint8_t {
  bare,     // Only the schema can tell its type.
  string,   // The inside of a JSON string, with its escapes undone.
  literal,  // Any other JSON value.
};

// Hears what a scanner finds, in order. This one ignores it all.
class ScanListener {
 public:
  virtual ~ScanListener() = default;

  virtual void on_reasoning(std::string_view /*text*/) {}
  virtual void on_content(std::string_view /*text*/) {}
  virtual void on_call(std::string_view /*name*/) {}
  virtual void on_parameter(std::string_view /*key*/, Spelling /*spelling*/) {}
  virtual void on_value(std::string_view /*piece*/) {}
  virtual void on_value_end() {}
  virtual void on_call_end() {}
};

struct CallOpener {
  enum class Form : std::uint8_t {
    xml,
    json,         // The name came first, so the arguments can be streamed.
    json_object,  // Nothing is known until the object closes.
  };

  Form form;
  std::string_view name;
  bool wrapped;  // It began with <tool_call>.
};

std::optional<CallOpener> take_call_opener(Probe& probe);

// </function>, or what models write for it.
bool take_function_closer(Probe& probe);

// Holds only offsets, so a copy is a cheap snapshot.
class CallScanner {
 public:
  enum class Status : std::uint8_t {
    waiting,
    whole,
    unfinished,  // The output ended inside a value.
    not_a_call,  // The listener has heard nothing of it, if the scanner was not strict.
  };

  // `at` is just past the opener. A strict scanner gives up at text that another passes over.
  CallScanner(const CallOpener& opener, std::size_t at, bool strict, ScanListener& listener);

  // Reads as far as it can.
  Status scan(Output output, ScanListener& listener);

  std::size_t at() const { return at_; }

 private:
  enum class Place : std::uint8_t {
    function,
    value_start,
    value,
    members,
    string,
    literal,
    object,
    object_end,
  };

  // Each returns nothing if it has moved on to another place.
  using Step = std::optional<Status>;
  Step step(Output output, ScanListener& listener);
  Step read_function(Output output, ScanListener& listener);
  Step read_value_start(Output output);
  Step read_value(Output output, ScanListener& listener);
  Step read_members(Output output, ScanListener& listener);
  Step read_string(Output output, ScanListener& listener);
  Step read_literal(Output output, ScanListener& listener);
  Step read_object(Output output, ScanListener& listener);
  Step pass_over(Output output);
  Step enter(Place place, std::size_t at);
  bool find_json_end(Output output);

  Place place_;
  std::size_t at_;
  std::size_t start_;  // Of the place.
  bool strict_;
  // In JSON: the depth of brackets, the open string's quote, and whether a backslash is open.
  int depth_ = 0;
  char quote_ = 0;
  bool escaped_ = false;
};

}  // namespace headrace::chat
