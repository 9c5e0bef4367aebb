#include "engine/output_head.h"

#include <vector>

#include "engine/loaded_model.h"

namespace headrace::engine {
namespace {

checkpoint::Architecture without_layers(checkpoint::Architecture architecture, int vocabulary) {
  architecture.layers.clear();
  architecture.vocabulary = vocabulary;
  return architecture;
}

}  // namespace

OutputHead::OutputHead(const checkpoint::Architecture& architecture,
                       const quant::EncodedMatrix& matrix, int most_rows, const Options& options)
    : width_(architecture.hidden),
      backend_(make_backend(without_layers(architecture, matrix.rows),
                            {.rows = most_rows, .logit_rows = most_rows, .sequences = 1}, options)),
      matrix_(backend_->add_matrix(matrix)) {
  backend_->load(0, [](std::uint64_t /*done*/) {});
}

void OutputHead::run(std::span<const float> hidden) const {
  run_head(*backend_, matrix_, hidden, width_);
}

void run_head(backend::Backend& backend, backend::MatrixId head, std::span<const float> hidden,
              int width) {
  std::vector<backend::Row> rows;
  for (int index = 0; !hidden.empty(); ++index, hidden = hidden.subspan(width)) {
    rows.push_back(backend::text_row(0, 0, index, backend::Role::prompt));
    rows.back().hidden = hidden.first(width);
  }
  const backend::Sequence sequence{};
  backend.begin({.sequences = {&sequence, 1}, .rows = rows, .samples = {}});
  backend.head_of_hidden(head);
  backend.finish();
}

}  // namespace headrace::engine
