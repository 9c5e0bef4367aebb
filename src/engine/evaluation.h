// Scores text with a model, in the arithmetic that serving uses for a prompt.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/scratch_file.h"
#include "engine/loaded_model.h"
#include "engine/output_head.h"

namespace headrace::engine {

// Tokens that are read from an empty state. Each but the first is scored.
using Window = std::vector<Token>;

std::uint64_t scored_tokens(std::span<const Window> windows);

struct TokenScore {
  double logprob = 0;
  // These need a reference.
  double reference_logprob = 0;
  double divergence = 0;
  bool same_top = false;
};

// What is kept of a model so that another can be compared with it once it is unloaded: its hidden
// states, which are a hundredth the size of its logits, and its output head.
class Reference {
 public:
  Reference(const std::filesystem::path& scratch_folder, int width, std::uint64_t tokens);

  void append(std::span<const float> hidden);
  void load_head(const checkpoint::Architecture& architecture, const quant::EncodedMatrix& head,
                 const Options& options);

  // Computes the logits of the next tokens, in the order in which they were appended.
  const OutputHead& advance(int tokens);

 private:
  ScratchFile file_;
  int width_;
  std::uint64_t written_ = 0;
  std::uint64_t read_ = 0;
  std::optional<OutputHead> head_;
};

class Evaluator {
 public:
  // `on_read` is told of each run of tokens that the model has read.
  Evaluator(const LoadedModel& model, std::function<void(int tokens)> on_read);

  void record(const Window& window, Reference& reference);
  void score(const Window& window, Reference* reference, std::vector<TokenScore>& scores);

  // The index of the answer that is likeliest to follow the prompt.
  int choose(std::span<const Token> prompt, std::span<const std::vector<Token>> answers);

 private:
  using OnHidden = std::function<void(std::span<const float> hidden)>;

  void read(std::span<const Token> tokens, int first_wanted, const OnHidden& on_hidden);
  void score_rows(std::span<const float> hidden, std::span<const Token> next, Reference* reference,
                  std::vector<TokenScore>& scores);

  const LoadedModel& model_;
  backend::Backend& backend_;
  std::function<void(int)> on_read_;
  std::vector<int> pages_;
};

}  // namespace headrace::engine
