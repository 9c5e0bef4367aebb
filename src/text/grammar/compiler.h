// Turns what a request asks for into a grammar over one tokenizer's tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/token.h"

namespace headrace::text {
class Tokenizer;
}

namespace headrace::text::grammar {

// The replies that it allows never change, and any number of threads may share one. See Matcher.
class Grammar;

// What the text of an answer must be. JSON may begin with white space; the others are exact.
struct Answer {
  enum class Kind : std::uint8_t { json_object, json_schema, regex, choice };

  Kind kind = Kind::json_object;
  const Json* schema = nullptr;           // For json_schema.
  std::string regex = {};                 // Matches the whole answer.
  std::vector<std::string> choices = {};  // The answer is one of these.
};

struct Tool {
  std::string name;                  // As the model spells it.
  const Json* parameters = nullptr;  // A schema. With none, or null, a call has no arguments.
  // A keyword that cannot be enforced is refused; otherwise it is passed over.
  bool strict = false;
};

// One or more <tool_call> blocks, with white space before and between them and nothing else.
struct Calls {
  enum class Form : std::uint8_t {
    xml,   // <function=NAME>, then <parameter=KEY> for each argument.
    json,  // {"name": NAME, "arguments": {...}}
  };

  std::vector<Tool> tools;  // For a named tool, that one alone.
  Form form = Form::xml;
  bool several = true;
};

// One for each model. Any number of threads may compile at once. Recent grammars are kept, with
// the masks that they have worked out, so asking for the same again is cheap.
class Compiler {
 public:
  // `tokenizer` must outlive the compiler and its grammars. A reply may end with any of
  // `end_tokens`. The vocabulary is indexed on first use, so this costs nothing.
  Compiler(const Tokenizer& tokenizer, std::span<const Token> end_tokens);
  ~Compiler();

  // Each throws an Error that names what is malformed, too large, impossible to satisfy or
  // impossible to enforce. The grammar keeps no pointer into the arguments.
  std::shared_ptr<const Grammar> compile(const Answer& answer) const;
  std::shared_ptr<const Grammar> compile(const Calls& calls) const;
  std::shared_ptr<const Grammar> compile(const Calls& calls, const Answer& or_answer) const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace headrace::text::grammar
