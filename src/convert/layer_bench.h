#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "convert/convert.h"
#include "convert/sensitivity.h"
#include "engine/options.h"
#include "model/decoder.h"

namespace headrace::convert {

// A row of floats for each token of a window.
using Rows = std::vector<float>;

// Versions of one layer on a backend of their own, with nothing else of the model in memory.
class LayerBench {
 public:
  LayerBench(const checkpoint::Architecture& architecture, const checkpoint::Matrix& embedding,
             std::vector<checkpoint::LayerTensors> versions, const engine::Options& hardware);

  const model::LayerWeights& version(int index) const { return decoder_.weights().layers[index]; }

  // Each gives the residual stream after that half of the layer. A window starts from no state.
  Rows mix(const model::LayerWeights& layer, std::span<const float> x);
  Rows feed_forward(const model::LayerWeights& layer, std::span<const float> x);

  // Runs the first version, and notes what each of its matrices is given.
  Rows observe(std::span<const float> x);
  std::vector<Importance> importance(Role role) const;

 private:
  backend::Step step_over(std::span<const float> x);
  Rows read(backend::BufferId buffer) const;
  void project(std::span<const float> x, std::span<const backend::Projection> projections);
  void observe_normed(std::span<const float> x, const checkpoint::Vector& gain,
                      ImportanceMeter& meter) const;
  void observe_inner(std::span<const float> x, const backend::Swiglu& block, int width,
                     ImportanceMeter& meter);
  void observe_experts(std::span<const float> x, const model::MixtureWeights& mixture);

  checkpoint::Architecture architecture_;
  checkpoint::Vector mixer_gain_, ffn_gain_;
  std::unique_ptr<backend::Backend> backend_;
  model::Decoder decoder_;
  std::map<int, std::array<backend::BufferId, 2>> buffers_;  // By width.
  std::vector<int> pages_;
  backend::Sequence sequence_;
  std::vector<backend::Row> rows_;

  ImportanceMeter mixer_in_, mixed_, ffn_in_, inner_;
  std::vector<ImportanceMeter> routed_inner_;
};

// In place: each row becomes its RMS norm times the gain.
void normalise(std::span<float> x, const checkpoint::Vector& gain, float epsilon);

}  // namespace headrace::convert
