// Quantising one matrix and running the rest of the model would give its true cost, but would take
// a pass for every matrix. So two measures are joined. Within a layer, each matrix is quantised
// alone, and the noise that it adds to the residual stream is measured. And the layers are cut into
// a few bands, each with a copy of the stream that is quantised there and nowhere else. The KL
// divergence at the end of that copy is shared among the band's matrices by their noise.
#include "convert/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "base/scratch_file.h"
#include "convert/layer_bench.h"
#include "engine/divergence.h"
#include "engine/output_head.h"

namespace headrace::convert {
namespace {

using Windows = std::span<const std::vector<Token>>;

constexpr int kMostBands = 8;
// Importance comes from all the text, but noise is measured on the starts of a few windows.
constexpr std::size_t kMostProbes = 6;
constexpr std::size_t kProbeTokens = 192;
constexpr int kHeadSliceRows = 2048;

// Rows of activations in the scratch file.
struct Stretch {
  std::uint64_t first = 0;
  std::size_t rows = 0;
};

struct Probe {
  std::size_t window = 0;
  Stretch input;                // Of the layer at hand, with nothing quantised before it.
  Stretch embedded;             // With the embedding quantised.
  std::vector<Stretch> banded;  // With one band quantised.
};

struct ScratchMap {
  std::vector<Stretch> exact;  // One for each window.
  std::vector<Probe> probes;
  std::uint64_t rows = 0;

  ScratchMap(Windows windows, int bands) {
    for (const std::vector<Token>& window : windows) exact.push_back(take(window.size()));
    const std::size_t count = std::min(kMostProbes, windows.size());
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t window = i * windows.size() / count;
      const std::size_t tokens = std::min(kProbeTokens, windows[window].size());
      probes.push_back({window, take(tokens), take(tokens), {}});
      for (int band = 0; band < bands; ++band) probes.back().banded.push_back(take(tokens));
    }
  }

  Stretch take(std::size_t count) { return {std::exchange(rows, rows + count), count}; }
  Stretch exact_part(const Probe& probe) const {
    return {exact[probe.window].first, probe.input.rows};
  }
};

// The sum over rows of the squared distance, each relative to the row's own size, since the next
// norm makes all rows the same size.
double noise(const Rows& exact, const Rows& noisy, std::size_t width) {
  double sum = 0;
  for (std::size_t first = 0; first < exact.size(); first += width) {
    double distance = 0;
    double size = 0;
    for (std::size_t i = first; i < first + width; ++i) {
      distance += double{noisy[i] - exact[i]} * (noisy[i] - exact[i]);
      size += double{exact[i]} * exact[i];
    }
    if (size > 0) sum += distance / size;
  }
  return sum;
}

model::LayerWeights with_one_quantised(const LayerBench& bench, Role role) {
  model::LayerWeights mixed = bench.version(0);
  model::LayerWeights quantised = bench.version(1);
  const std::vector<backend::MatrixId*> sources = matrices_of(quantised, role);
  for (std::size_t i = 0; backend::MatrixId * target : matrices_of(mixed, role))
    *target = *sources[i++];
  return mixed;
}

class Calibration {
 public:
  Calibration(const checkpoint::Checkpoint& checkpoint, Windows windows, const Quantiser& quantiser,
              const engine::Options& hardware, const std::filesystem::path& folder)
      : architecture_(checkpoint.architecture),
        tensors_(checkpoint.tensors),
        windows_(windows),
        quantiser_(quantiser),
        hardware_(hardware),
        width_(architecture_.hidden),
        layers_(static_cast<int>(tensors_.layers.size())),
        bands_(std::min(kMostBands, layers_)),
        map_(windows, bands_),
        scratch_(folder, map_.rows * width_) {}

  ModelSensitivity run() {
    ProgressBar bar("calibrating", layers_ + 1, 0, "layers");
    embed();
    for (int layer = 0; layer < layers_; ++layer) {
      bar.update(layer);
      result_.layers.push_back(observe(layer));
      probe(layer, result_.layers.back());
    }
    bar.update(layers_);
    apply_final_norm();
    settle(divergences());
    bar.update(layers_ + 1);
    return std::move(result_);
  }

 private:
  int band_of(int layer) const { return layer * bands_ / layers_; }

  Rows read(Stretch stretch) const {
    Rows x(stretch.rows * width_);
    scratch_.read(stretch.first * width_, x);
    return x;
  }
  void write(Stretch stretch, const Rows& x) const { scratch_.write(stretch.first * width_, x); }

  checkpoint::Matrix in_probe_format(const checkpoint::Matrix& matrix,
                                     const Importance& importance) const {
    return quantiser_.matrix(matrix, probe_format(matrix.columns), importance);
  }

  Rows look_up(std::span<const Token> tokens, bool quantised) const {
    Rows x;
    for (const Token token : tokens) {
      const checkpoint::Matrix row = tensors_.embedding.slice(token, 1);
      const std::vector<float> values =
          quant::dequantise(quantised ? in_probe_format(row, {}) : row);
      x.insert(x.end(), values.begin(), values.end());
    }
    return x;
  }

  void embed() const {
    for (std::size_t i = 0; i < windows_.size(); ++i)
      write(map_.exact[i], look_up(windows_[i], false));
    for (const Probe& probe : map_.probes) {
      write(probe.embedded,
            look_up(std::span(windows_[probe.window]).first(probe.input.rows), true));
    }
  }

  // Takes the exact stream through the layer.
  LayerSensitivity observe(int layer) const {
    checkpoint::LayerTensors tensors = tensors_.layers[layer];
    for (const Probe& probe : map_.probes) write(probe.input, read(map_.exact_part(probe)));
    LayerBench bench(architecture_, tensors_.embedding, {tensors}, hardware_);
    for (const Stretch window : map_.exact) {
      const Rows x = bench.observe(read(window));
      if (!std::ranges::all_of(x, [](float value) { return std::isfinite(value); })) {
        fail("layer {} gives values that are not finite; `headrace inspect` may say why", layer);
      }
      write(window, x);
    }
    LayerSensitivity found;
    for (const Role role : kRoles) {
      if (!matrices_of(tensors, role).empty()) found[role].importance = bench.importance(role);
    }
    return found;
  }

  std::vector<checkpoint::LayerTensors> both_versions(int layer,
                                                      const LayerSensitivity& found) const {
    std::vector<checkpoint::LayerTensors> versions(2, tensors_.layers[layer]);
    for (const auto& [role, sensitivity] : found) {
      for (std::size_t part = 0; checkpoint::Matrix * matrix : matrices_of(versions[1], role)) {
        *matrix = in_probe_format(*matrix, sensitivity.importance_of(part++));
      }
    }
    return versions;
  }

  // Leaves each matrix's noise where its divergence will be, and takes the other streams along.
  void probe(int layer, LayerSensitivity& found) const {
    LayerBench bench(architecture_, tensors_.embedding, both_versions(layer, found), hardware_);
    const auto advance = [&](Stretch from, Stretch to, int version) {
      const model::LayerWeights& weights = bench.version(version);
      write(to, bench.feed_forward(weights, bench.mix(weights, read(from))));
    };
    const int band = band_of(layer);
    const bool opens_band = layer == 0 || band_of(layer - 1) != band;
    for (const Probe& probe : map_.probes) {
      const Rows input = read(probe.input);
      const Rows middle = bench.mix(bench.version(0), input);
      const Rows output = read(map_.exact_part(probe));
      for (auto& [role, sensitivity] : found) {
        const model::LayerWeights weights = with_one_quantised(bench, role);
        sensitivity.divergence += is_in_mixer(role)
                                      ? noise(middle, bench.mix(weights, input), width_)
                                      : noise(output, bench.feed_forward(weights, middle), width_);
      }
      advance(probe.embedded, probe.embedded, 0);
      for (int earlier = 0; earlier < band; ++earlier) {
        advance(probe.banded[earlier], probe.banded[earlier], 0);
      }
      advance(opens_band ? probe.input : probe.banded[band], probe.banded[band], 1);
    }
  }

  Rows normalised(Stretch stretch) const {
    Rows x = read(stretch);
    normalise(x, tensors_.final_norm, architecture_.norm_epsilon);
    write(stretch, x);
    return x;
  }

  void apply_final_norm() {
    ImportanceMeter meter;
    for (const Stretch window : map_.exact) {
      const Rows x = normalised(window);
      for (std::size_t row = 0; row < window.rows; ++row) {
        meter.add(std::span(x).subspan(row * width_, width_));
      }
    }
    result_.head.importance = {meter.importance()};
    for (const Probe& probe : map_.probes) {
      normalised(probe.embedded);
      for (const Stretch stretch : probe.banded) normalised(stretch);
    }
  }

  // Adds one slice of the vocabulary to each trial's sums for each token.
  void compare(const checkpoint::Matrix& slice,
               std::vector<std::vector<engine::Divergence>>& sums) const {
    const engine::OutputHead reference(architecture_, slice, kProbeTokens, hardware_);
    const engine::OutputHead exact(architecture_, slice, kProbeTokens, hardware_);
    const engine::OutputHead quantised(
        architecture_, in_probe_format(slice, result_.head.importance[0]), kProbeTokens, hardware_);
    std::size_t first = 0;
    for (const Probe& probe : map_.probes) {
      const auto add = [&](int trial, const engine::OutputHead& head, Stretch hidden) {
        head.run(read(hidden));
        sums[trial].resize(std::max(sums[trial].size(), first + hidden.rows));
        quantiser_.pool.run(static_cast<int>(hidden.rows), [&](int row, int /*thread*/) {
          sums[trial][first + row].add(reference.logits(row), head.logits(row));
        });
      };
      reference.run(read(map_.exact_part(probe)));
      for (int band = 0; band < bands_; ++band) add(band, exact, probe.banded[band]);
      add(bands_, exact, probe.embedded);
      add(bands_ + 1, quantised, map_.exact_part(probe));
      first += probe.input.rows;
    }
  }

  // Of each band, then the embedding, then the head, which can be far larger than a layer.
  std::vector<double> divergences() const {
    const checkpoint::Matrix head = tensors_.head.value_or(tensors_.embedding);
    std::vector<std::vector<engine::Divergence>> sums(bands_ + 2);
    for (int first = 0; first < head.rows; first += kHeadSliceRows) {
      compare(head.slice(first, std::min(kHeadSliceRows, head.rows - first)), sums);
    }
    std::vector<double> means;
    for (const std::vector<engine::Divergence>& tokens : sums) {
      double sum = 0;
      for (const engine::Divergence& token : tokens) sum += token.nats();
      means.push_back(sum / static_cast<double>(tokens.size()));
    }
    return means;
  }

  void settle(const std::vector<double>& divergences) {
    std::vector<double> noises(bands_);
    for (int layer = 0; layer < layers_; ++layer) {
      for (const auto& entry : result_.layers[layer])
        noises[band_of(layer)] += entry.second.divergence;
    }
    for (int layer = 0; layer < layers_; ++layer) {
      const int band = band_of(layer);
      for (auto& entry : result_.layers[layer]) {
        if (noises[band] > 0) entry.second.divergence *= divergences[band] / noises[band];
      }
    }
    result_.embedding.divergence = divergences[bands_];
    result_.head.divergence = divergences[bands_ + 1];
    if (!tensors_.head) tie();
  }

  // As an input, every column counts alike.
  void tie() {
    Sensitivity& both = result_.embedding;
    both.divergence += result_.head.divergence;
    if (both.divergence == 0) return;
    const double share = result_.head.divergence / both.divergence;
    Importance importance = result_.head.importance[0];
    const double mean =
        std::accumulate(importance.begin(), importance.end(), 0.0) / static_cast<double>(width_);
    for (float& column : importance) column = static_cast<float>(share * column / mean + 1 - share);
    both.importance = {std::move(importance)};
  }

  const checkpoint::Architecture& architecture_;
  const checkpoint::DecoderTensors& tensors_;
  Windows windows_;
  const Quantiser& quantiser_;
  const engine::Options& hardware_;
  std::size_t width_;
  int layers_;
  int bands_;
  ScratchMap map_;
  ScratchFile scratch_;
  ModelSensitivity result_;
};

}  // namespace

ModelSensitivity calibrate(const checkpoint::Checkpoint& checkpoint, Windows windows,
                           const Quantiser& quantiser, const engine::Options& hardware,
                           const std::filesystem::path& folder) {
  return Calibration(checkpoint, windows, quantiser, hardware, folder).run();
}

}  // namespace headrace::convert
