// Lets tests/e2e/test_structured_grammars.py and benchmarks/masks.py reach grammars without a
// model.
//
// Usage: grammar_driver TOKENIZER_FOLDER < REQUESTS, one JSON object to a line. A request has one
// of "schema", "regex" and "tools" (XML calls), and may have "walks", a number of random replies
// to write, and "texts" to try. Its answer has "error", or else "replies", "accepted",
// "compile_seconds" and "token_seconds": the time of a mask and an advance for each token tried.

#include <nlohmann/json.hpp>

#include <ctime>
#include <iostream>

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/compiler.h"
#include "walk.h"

namespace headrace::text::grammar {
namespace {

// Of processor time, which other programs on the machine hardly change.
double seconds_since(std::clock_t start) {
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

std::shared_ptr<const Grammar> compile(const Compiler& compiler, const Json& request) {
  if (request.contains("schema"))
    return compiler.compile(
        Answer{.kind = Answer::Kind::json_schema, .schema = &request["schema"]});
  if (request.contains("regex"))
    return compiler.compile(Answer{.kind = Answer::Kind::regex, .regex = request["regex"]});
  Calls calls;
  for (const Json& tool : request.at("tools"))
    calls.tools.push_back({tool.at("name"), &tool.at("parameters"), tool.value("strict", false)});
  return compiler.compile(calls);
}

bool accepts(Matcher matcher, const std::string& text, const Tokenizer& tokenizer, Json& seconds) {
  for (const Token token : tokenizer.encode(text)) {
    std::vector<std::uint32_t> mask((tokenizer.size() + 31) / 32, ~0U);
    const std::clock_t start = std::clock();
    matcher.mask(mask);
    if ((mask[token / 32] >> token % 32 & 1) == 0) return false;
    matcher.advance(token);
    seconds.push_back(seconds_since(start));
  }
  return matcher.complete();
}

Json answer(const Json& request, const Compiler& compiler, const Tokenizer& tokenizer,
            Token end) try {
  constexpr int kLongestWalk = 600;
  const std::clock_t start = std::clock();
  const std::shared_ptr<const Grammar> grammar = compile(compiler, request);
  Json result = {{"compile_seconds", seconds_since(start)}};
  result["replies"] = result["accepted"] = result["token_seconds"] = Json::array();
  std::mt19937 random(1);
  for (int i = 0; i < request.value("walks", 0); ++i) {
    Matcher matcher(grammar);
    if (auto reply =
            random_reply(matcher, tokenizer, end, kLongestWalk, random, [](const auto&) {}))
      result["replies"].push_back(*reply);
  }
  for (const Json& text : request.value("texts", Json::array()))
    result["accepted"].push_back(
        accepts(Matcher(grammar), text, tokenizer, result["token_seconds"]));
  return result;
} catch (const Error& error) {
  return {{"error", error.what()}};
}

}  // namespace
}  // namespace headrace::text::grammar

int main(int argc, char** argv) try {
  using namespace headrace;
  if (argc != 2) fail("usage: grammar_driver TOKENIZER_FOLDER < REQUESTS");
  const text::Tokenizer tokenizer(text::read_tokenizer_spec(argv[1]));
  const std::optional<Token> end = tokenizer.find("<|im_end|>");
  if (!end) fail("the tokenizer has no <|im_end|>");
  const text::grammar::Compiler compiler(tokenizer, {&*end, 1});
  // Writing a reply that is not UTF-8 throws.
  for (std::string line; std::getline(std::cin, line);)
    std::cout << text::grammar::answer(parse_json(line, "the request"), compiler, tokenizer, *end)
              << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
