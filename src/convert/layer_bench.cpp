#include "convert/layer_bench.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "base/portable_math.h"
#include "base/system.h"
#include "engine/loaded_model.h"

namespace headrace::convert {
namespace {

// Rows bring their own embeddings and want no logits, so one token will do.
checkpoint::Architecture cut_down(checkpoint::Architecture architecture,
                                  const std::vector<checkpoint::LayerTensors>& versions) {
  const bool attends = std::holds_alternative<checkpoint::AttentionTensors>(versions[0].mixer);
  architecture.layers.assign(versions.size(),
                             attends ? checkpoint::Mixer::attention : checkpoint::Mixer::delta);
  architecture.vocabulary = 1;
  return architecture;
}

float silu(float x) {
  constexpr double kFar = 100;
  return static_cast<float>(x / (1 + portable::exp(std::clamp<double>(-x, -kFar, kFar))));
}

}  // namespace

LayerBench::LayerBench(const checkpoint::Architecture& architecture,
                       const checkpoint::Matrix& embedding,
                       std::vector<checkpoint::LayerTensors> versions,
                       const engine::Options& hardware)
    : architecture_(cut_down(architecture, versions)),
      mixer_gain_(versions[0].mixer_norm),
      ffn_gain_(versions[0].ffn_norm),
      backend_(engine::make_backend(architecture_,
                                    {.rows = kWindow, .logit_rows = 1, .sequences = 1}, hardware)),
      decoder_(architecture_, {embedding.slice(0, 1), std::move(versions), ffn_gain_, {}, {}},
               *backend_),
      pages_(backend::pages_for(kWindow)),
      sequence_{backend::StateId{0}, pages_},
      routed_inner_(architecture.experts) {
  for (const int width : {architecture.ffn, architecture.shared_ffn, architecture.experts}) {
    buffers_[width] = {backend_->add_buffer(width), backend_->add_buffer(width)};
  }
  if (const std::uint64_t bytes = backend_->footprint().weights; bytes > available_memory()) {
    fail("one layer needs {} of memory, and {} is available", format_bytes(bytes),
         format_bytes(available_memory()));
  }
  std::iota(pages_.begin(), pages_.end(), 0);
  backend_->load(static_cast<int>(pages_.size()), [](std::uint64_t /*done*/) {});
}

Rows LayerBench::mix(const model::LayerWeights& layer, std::span<const float> x) {
  backend_->reset_state(sequence_.state);
  decoder_.launch_mixer(step_over(x), layer);
  backend_->finish();
  return read(decoder_.residual());
}

Rows LayerBench::feed_forward(const model::LayerWeights& layer, std::span<const float> x) {
  decoder_.launch_feed_forward(step_over(x), layer);
  backend_->finish();
  return read(decoder_.residual());
}

Rows LayerBench::observe(std::span<const float> x) {
  const model::LayerWeights& layer = version(0);
  observe_normed(x, mixer_gain_, mixer_in_);
  const Rows middle = mix(layer, x);
  for (int row = 0; row < std::ssize(rows_); ++row) {
    mixed_.add(backend_->read(decoder_.mixed(layer), row));
  }
  observe_normed(middle, ffn_gain_, ffn_in_);
  if (const auto* mixture = std::get_if<model::MixtureWeights>(&layer.ffn)) {
    observe_inner(middle, mixture->experts.back(), architecture_.shared_ffn, inner_);
    observe_experts(middle, *mixture);
  } else {
    observe_inner(middle, std::get<backend::Swiglu>(layer.ffn), architecture_.ffn, inner_);
  }
  return feed_forward(layer, middle);
}

// Routed experts read the same stream, and all its tokens say more of it than each one's few.
std::vector<Importance> LayerBench::importance(Role role) const {
  if (role == Role::routed_down) {
    std::vector<Importance> each;
    for (const ImportanceMeter& meter : routed_inner_) each.push_back(meter.importance());
    return each;
  }
  if (role == Role::down) return {inner_.importance()};
  if (role == Role::attention_output || role == Role::delta_output) return {mixed_.importance()};
  return {(is_in_mixer(role) ? mixer_in_ : ffn_in_).importance()};
}

backend::Step LayerBench::step_over(std::span<const float> x) {
  rows_.clear();
  for (int index = 0; !x.empty(); ++index, x = x.subspan(architecture_.hidden)) {
    rows_.push_back(backend::text_row(0, 0, index, backend::Role::prompt));
    rows_.back().embedding = x.first(architecture_.hidden);
  }
  return {.sequences = {&sequence_, 1}, .rows = rows_, .samples = {}};
}

Rows LayerBench::read(backend::BufferId buffer) const {
  Rows values;
  values.reserve(rows_.size() * architecture_.hidden);
  for (int row = 0; row < std::ssize(rows_); ++row) {
    const std::span<const float> one = backend_->read(buffer, row);
    values.insert(values.end(), one.begin(), one.end());
  }
  return values;
}

void LayerBench::project(std::span<const float> x,
                         std::span<const backend::Projection> projections) {
  backend_->begin(step_over(x));
  backend_->embed(decoder_.weights().embedding, decoder_.residual());
  backend_->project(version(0).ffn_norm, decoder_.residual(), projections);
  backend_->finish();
}

void LayerBench::observe_normed(std::span<const float> x, const checkpoint::Vector& gain,
                                ImportanceMeter& meter) const {
  Rows normed(x.begin(), x.end());
  normalise(normed, gain, architecture_.norm_epsilon);
  for (std::size_t first = 0; first < x.size(); first += gain.size()) {
    meter.add(std::span(normed).subspan(first, gain.size()));
  }
}

// A backend's feed-forward step is fused, so what its down projection reads is made again here.
void LayerBench::observe_inner(std::span<const float> x, const backend::Swiglu& block, int width,
                               ImportanceMeter& meter) {
  const auto [gates, ups] = buffers_.at(width);
  project(x,
          std::array{backend::Projection{block.gate, gates}, backend::Projection{block.up, ups}});
  std::vector<float> inner(width);
  for (int row = 0; row < std::ssize(rows_); ++row) {
    std::ranges::transform(backend_->read(gates, row), backend_->read(ups, row), inner.begin(),
                           [](float gate, float up) { return silu(gate) * up; });
    meter.add(inner);
  }
}

void LayerBench::observe_experts(std::span<const float> x, const model::MixtureWeights& mixture) {
  const backend::BufferId scores = buffers_.at(architecture_.experts)[0];
  project(x, std::array{backend::Projection{{mixture.router, {}}, scores}});
  std::vector<std::vector<int>> chosen_by(architecture_.experts);
  for (int row = 0; row < std::ssize(rows_); ++row) {
    const std::span<const float> given = backend_->read(scores, row);
    std::vector<float> logits(given.begin(), given.end());
    for (int i = 0; i < architecture_.experts_used; ++i) {
      const auto best = std::ranges::max_element(logits);
      *best = -INFINITY;
      std::vector<int>& rows = chosen_by[best - logits.begin()];
      if (rows.empty() || rows.back() != row) rows.push_back(row);  // Logits may be NaN.
    }
  }
  for (int expert = 0; expert < architecture_.experts; ++expert) {
    Rows inputs;
    for (const int row : chosen_by[expert]) {
      const auto values = x.subspan(row * ffn_gain_.size(), ffn_gain_.size());
      inputs.insert(inputs.end(), values.begin(), values.end());
    }
    if (inputs.empty()) continue;
    observe_inner(inputs, mixture.experts[expert], architecture_.ffn, routed_inner_[expert]);
  }
}

void normalise(std::span<float> x, const checkpoint::Vector& gain, float epsilon) {
  for (; !x.empty(); x = x.subspan(gain.size())) {
    const std::span<float> row = x.first(gain.size());
    const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
    const auto factor =
        static_cast<float>(1 / std::sqrt(squares / static_cast<double>(row.size()) + epsilon));
    for (std::size_t i = 0; i < row.size(); ++i) row[i] *= factor * gain[i];
  }
}

}  // namespace headrace::convert
