// importance_driver MODEL: reads token ids from standard input. Prints the reply that the model
// begins as SpecPrefill's draft, and on a second line each token's importance.
#include <fmt/core.h>

#include <cstdio>
#include <exception>
#include <vector>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "engine/thinning/weigher.h"

int main(int argc, char** argv) try {
  using namespace headrace;
  if (argc != 2) fail("usage: importance_driver MODEL < IDS");
  const checkpoint::Checkpoint draft = checkpoint::open_checkpoint(argv[1]);
  const int rows = draft.architecture.vocabulary;
  engine::Weigher weigher({draft.architecture, draft.tensors, rows, draft.stop_tokens}, {});
  std::vector<Token> text;
  for (Token id = 0; std::scanf("%d", &id) == 1;)
    text.push_back(in_range("an id", id, 0, rows - 1));
  in_range("the number of ids", static_cast<int>(text.size()), 1, weigher.window());

  weigher.start(text);
  while (!weigher.advance()) continue;
  for (const Token token : weigher.reply()) fmt::print("{} ", token);
  fmt::print("\n");
  for (const float value : weigher.importance()) fmt::print("{} ", value);
  fmt::print("\n");
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
