#include "engine/evaluation.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/thread_pool.h"
#include "engine/divergence.h"

namespace headrace::engine {
namespace {

// Whose logits are held at once: a row of them is a megabyte.
constexpr int kLogitRows = 48;

}  // namespace

std::uint64_t scored_tokens(std::span<const Window> windows) {
  std::uint64_t count = 0;
  for (const Window& window : windows) count += window.size() - 1;
  return count;
}

Reference::Reference(const std::filesystem::path& scratch_folder, int width, std::uint64_t tokens)
    : file_(scratch_folder, tokens * width), width_(width) {}

void Reference::append(std::span<const float> hidden) {
  file_.write(written_, hidden);
  written_ += hidden.size();
}

void Reference::load_head(const checkpoint::Architecture& architecture,
                          const quant::EncodedMatrix& head, const Options& options) {
  head_.emplace(architecture, head, kLogitRows, options);
}

const OutputHead& Reference::advance(int tokens) {
  std::vector<float> hidden(static_cast<std::size_t>(tokens) * width_);
  file_.read(read_, hidden);
  read_ += hidden.size();
  head_.value().run(hidden);
  return *head_;
}

Evaluator::Evaluator(const LoadedModel& model, std::function<void(int)> on_read)
    : model_(model),
      backend_(model.decoder().backend()),
      on_read_(std::move(on_read)),
      pages_(model.limits().kv_pages) {
  std::iota(pages_.begin(), pages_.end(), 0);
}

void Evaluator::record(const Window& window, Reference& reference) {
  read(std::span(window).first(window.size() - 1), 0,
       [&](std::span<const float> hidden) { reference.append(hidden); });
}

void Evaluator::score(const Window& window, Reference* reference, std::vector<TokenScore>& scores) {
  std::span<const Token> next = std::span(window).subspan(1);
  read(std::span(window).first(next.size()), 0, [&](std::span<const float> hidden) {
    const std::size_t rows = hidden.size() / model_.limits().hidden;
    score_rows(hidden, next.first(rows), reference, scores);
    next = next.subspan(rows);
  });
}

int Evaluator::choose(std::span<const Token> prompt, std::span<const std::vector<Token>> answers) {
  std::vector<double> totals;
  std::vector<Token> last_read;
  std::vector<float> hidden;
  for (const std::vector<Token>& answer : answers) {
    std::vector<Token> tokens(prompt.begin(), prompt.end());
    tokens.insert(tokens.end(), answer.begin(), answer.end() - 1);
    // Letters differ only in their last token, so the prompt is read once.
    if (tokens != last_read) {
      hidden.clear();
      read(tokens, static_cast<int>(prompt.size()) - 1, [&](std::span<const float> more) {
        hidden.insert(hidden.end(), more.begin(), more.end());
      });
      last_read = std::move(tokens);
    }
    std::vector<TokenScore> scores;
    score_rows(hidden, answer, nullptr, scores);
    totals.push_back(0);
    for (const TokenScore& score : scores) totals.back() += score.logprob;
  }
  return static_cast<int>(std::ranges::max_element(totals) - totals.begin());
}

void Evaluator::read(std::span<const Token> tokens, int first_wanted, const OnHidden& on_hidden) {
  const backend::Sequence sequence{backend::StateId{0}, pages_};
  backend_.reset_state(sequence.state);
  const int end = static_cast<int>(tokens.size());
  const int chunk = model_.limits().capacity.rows;
  std::vector<backend::Row> rows;
  std::vector<float> hidden;
  for (int start = 0; start < end; start += chunk) {
    rows.clear();
    for (int index = start; index < std::min(end, start + chunk); ++index) {
      rows.push_back(backend::text_row(0, tokens[index], index, backend::Role::prompt));
      rows.back().wants_hidden = index >= first_wanted;
    }
    model_.decoder().launch({.sequences = {&sequence, 1}, .rows = rows, .samples = {}});
    // Copied, as the head takes steps of its own.
    const std::span<const float> result = backend_.finish().hidden;
    hidden.assign(result.begin(), result.end());
    on_hidden(hidden);
    on_read_(static_cast<int>(rows.size()));
  }
}

void Evaluator::score_rows(std::span<const float> hidden, std::span<const Token> next,
                           Reference* reference, std::vector<TokenScore>& scores) {
  const int width = model_.limits().hidden;
  const std::size_t most = std::min(kLogitRows, model_.limits().capacity.logit_rows);
  for (std::size_t first = 0; first < next.size(); first += most) {
    const std::size_t rows = std::min(most, next.size() - first);
    run_head(backend_, model_.decoder().weights().head, hidden.subspan(first * width, rows * width),
             width);
    const OutputHead* other = reference ? &reference->advance(static_cast<int>(rows)) : nullptr;
    scores.resize(scores.size() + rows);
    const std::span<TokenScore> added = std::span(scores).last(rows);
    model_.pool()->run(static_cast<int>(rows), [&](int row, int /*thread*/) {
      const std::span<const float> logits = backend_.logits(row);
      const Token token = next[first + row];
      if (other == nullptr) {
        Softmax softmax;
        softmax.add(logits);
        added[row].logprob = softmax.logprob(logits[token]);
        return;
      }
      Divergence pair;
      pair.add(other->logits(row), logits);
      added[row] = {.logprob = pair.tested().logprob(logits[token]),
                    .reference_logprob = pair.reference().logprob(other->logits(row)[token]),
                    .divergence = pair.nats(),
                    .same_top = pair.tested().likeliest() == pair.reference().likeliest()};
    });
  }
}

}  // namespace headrace::engine
