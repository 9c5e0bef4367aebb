#include "text/grammar/compiler.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <mutex>
#include <utility>

#include "text/grammar/cache.h"
#include "text/grammar/call_rules.h"
#include "text/grammar/grammar.h"
#include "text/grammar/regex.h"
#include "text/utf8.h"

namespace headrace::text::grammar {
namespace {

const Json& any_object() {
  static const Json schema = {{"type", "object"}};
  return schema;
}

// Equal only for equal requests.
std::string key_of(const Calls* calls, const Answer* answer) {
  std::string key;
  const auto add = [&](std::string_view text) {
    if (!is_valid_utf8(text)) fail("a regex, a choice or a tool's name is not valid UTF-8");
    key += fmt::format("{}:{}", text.size(), text);
    if (key.size() > kMaxSourceBytes)
      fail("the schemas and choices are over {} bytes", kMaxSourceBytes);
  };
  const auto add_schema = [&](const Json* schema) {
    add(schema == nullptr ? "" : schema->dump(-1, ' ', false, Json::error_handler_t::replace));
  };
  if (calls != nullptr) {
    key += fmt::format("calls {} {}", static_cast<int>(calls->form), calls->several);
    for (const Tool& tool : calls->tools) {
      key += tool.strict ? 's' : 'l';
      add(tool.name);
      add_schema(tool.parameters);
    }
  }
  if (answer != nullptr) {
    key += fmt::format("answer {} ", static_cast<int>(answer->kind));
    add_schema(answer->schema);
    add(answer->regex);
    std::ranges::for_each(answer->choices, add);
  }
  return key;
}

class Builder {
 public:
  explicit Builder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void add(const Calls& calls) {
    std::vector<RuleId> bodies;
    for (Tool tool : calls.tools) {
      if (tool.parameters == nullptr || tool.parameters->is_null()) tool.parameters = &any_object();
      bodies.push_back(call_body(tool, calls.form, rules_, numbers_, budget_));
      if (tool.strict || calls.tools.size() == 1)
        demands_.emplace_back(
            bodies.back(),
            fmt::format("no arguments can satisfy the schema of tool '{}'", tool.name));
    }
    after_gap_.push_back(call_blocks(std::move(bodies), calls.several, tokenizer_, rules_));
    demands_.emplace_back(after_gap_.back(), "there is no tool whose schema can be satisfied");
  }

  void add(const Answer& answer) {
    switch (answer.kind) {
      case Answer::Kind::json_object:
        return add_json(any_object());
      case Answer::Kind::json_schema:
        if (answer.schema == nullptr) fail("the schema is missing");
        return add_json(*answer.schema);
      case Answer::Kind::regex:
        return add_exact(regex_language(answer.regex), "the regex matches no text");
      case Answer::Kind::choice:
        return add_exact(one_of(answer.choices, budget_), "the list of choices is empty");
    }
  }

  Grammar finish(std::shared_ptr<const TokenIndex> tokens) && {
    alternatives_.push_back(rules_.sequence({rules_.gap(), rules_.choice(std::move(after_gap_))}));
    const RuleId root = rules_.choice(std::move(alternatives_));
    auto [rules, lexemes] = std::move(rules_).finish();
    for (const auto& [rule, message] : demands_) {
      if (!rules[rule].possible) throw Error(message);
    }
    return {std::move(rules), std::move(lexemes), root, std::move(tokens), budget_};
  }

 private:
  Language regex_language(const std::string& regex) {
    try {
      return whole_matches(regex, budget_);
    } catch (const Error& error) {
      fail("the regex cannot be enforced: {}", error.what());
    }
  }

  void add_json(const Json& source) {
    Schema schema(source, "the schema", true, budget_);
    JsonRules json(schema, any_text(), rules_, numbers_, budget_);
    after_gap_.push_back(json.value(schema.root()));
    json.finish();
    demands_.emplace_back(after_gap_.back(), "no value can satisfy the schema");
  }

  void add_exact(const Language& language, const char* if_empty) {
    alternatives_.push_back(rules_.costly(rules_.lexeme(language, Lexeme::Spelling::whole_reply)));
    demands_.emplace_back(alternatives_.back(), if_empty);
  }

  const Tokenizer& tokenizer_;
  Budget budget_;
  Rules rules_{budget_};
  NumberLanguages numbers_;
  std::vector<RuleId> alternatives_;
  std::vector<RuleId> after_gap_;
  std::vector<std::pair<RuleId, std::string>> demands_;  // The error for a rule that is impossible.
};

}  // namespace

struct Compiler::Parts {
  Parts(const Tokenizer& vocabulary, std::span<const Token> ends)
      : tokenizer(vocabulary), end_tokens(ends.begin(), ends.end()) {}

  std::shared_ptr<const Grammar> compile(const Calls* calls, const Answer* answer) {
    return grammars.get(key_of(calls, answer), [&] {
      Builder builder(tokenizer);
      if (calls != nullptr) builder.add(*calls);
      if (answer != nullptr) builder.add(*answer);
      std::call_once(indexed,
                     [&] { tokens = std::make_shared<const TokenIndex>(tokenizer, end_tokens); });
      Grammar grammar = std::move(builder).finish(tokens);
      tokens->prepare(grammar.lexemes);
      return grammar;
    });
  }

  const Tokenizer& tokenizer;
  std::vector<Token> end_tokens;
  std::once_flag indexed;
  std::shared_ptr<const TokenIndex> tokens;
  Cache<Grammar> grammars{kGrammarCacheBytes};
};

Compiler::Compiler(const Tokenizer& tokenizer, std::span<const Token> end_tokens)
    : parts_(std::make_unique<Parts>(tokenizer, end_tokens)) {}

Compiler::~Compiler() = default;

std::shared_ptr<const Grammar> Compiler::compile(const Answer& answer) const {
  return parts_->compile(nullptr, &answer);
}

std::shared_ptr<const Grammar> Compiler::compile(const Calls& calls) const {
  return parts_->compile(&calls, nullptr);
}

std::shared_ptr<const Grammar> Compiler::compile(const Calls& calls,
                                                 const Answer& or_answer) const {
  return parts_->compile(&calls, &or_answer);
}

}  // namespace headrace::text::grammar
