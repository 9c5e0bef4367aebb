// same_bits MODEL TOKENS: reads the same random tokens with every instruction set, at several
// thread counts and chunk sizes. Prints a digest of the log-probabilities for each, and fails if
// two differ.
#include <algorithm>
#include <cstdio>
#include <set>
#include <string>

#include "base/error.h"
#include "checkpoint/checkpoint.h"
#include "support/random_model.h"
#include "unit/backend/all_kernels.h"
#include "unit/backend/rig.h"

namespace headrace {
namespace {

bool same_bits(const char* path, int count) {
  const checkpoint::Checkpoint model = checkpoint::open_checkpoint(path);
  const std::vector<Token> tokens = testing::Random(1).tokens(count, model.architecture.vocabulary);
  const auto native = backend::cpu::available_kernels();
  std::set<std::uint64_t> digests;
  const auto run = [&](const backend::cpu::Kernels* kernels, int threads, int chunk) {
    testing::Rig rig(model.architecture, model.tensors, *kernels, threads, chunk, count);
    const auto samples = rig.read(tokens, chunk, std::max(1, count / 24));
    if (!samples.back().finite) fail("the logits are not finite");
    digests.insert(testing::digest(samples));
    fmt::print("{:016x}  {}{}, threads {}, chunk {}\n", testing::digest(samples), kernels->name,
               std::ranges::count(native, kernels) > 0 ? "" : " (emulated)", threads, chunk);
    std::fflush(stdout);
  };
  run(native.front(), 1, 512);
  run(native.front(), 2, 1);
  run(native.front(), 5, 3);
  for (const auto* kernels : backend::cpu::all_kernels()) run(kernels, 2, 101);
  return digests.size() == 1;
}

}  // namespace
}  // namespace headrace

int main(int argc, char** argv) try {
  if (argc != 3) headrace::fail("usage: same_bits MODEL TOKENS");
  return headrace::same_bits(argv[1], headrace::in_range("TOKENS", std::stoi(argv[2]), 1, 1 << 20))
             ? 0
             : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
