// Lets tests/e2e/test_tokenizer.py reach the tokenizer without a model.
//
// Usage: tokenizer_driver FOLDER < REQUESTS. Each line of input is {"text", "add_special",
// "parse_special"}, and each line of output is {"ids", "decoded"}.

#include <nlohmann/json.hpp>

#include <iostream>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer.h"

int main(int argc, char** argv) try {
  using namespace headrace;
  if (argc != 2) fail("usage: tokenizer_driver FOLDER < REQUESTS");
  const text::Tokenizer tokenizer(text::read_tokenizer_spec(argv[1]));
  for (std::string line; std::getline(std::cin, line);) {
    const Json request = parse_json(line, "the request");
    const std::vector<Token> ids = tokenizer.encode(
        request.at("text").get<std::string>(),
        {.add_special = request.at("add_special"), .parse_special = request.at("parse_special")});
    std::cout << Json{{"ids", ids}, {"decoded", tokenizer.decode(ids)}} << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
