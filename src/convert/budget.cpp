#include "convert/budget.h"

#include <algorithm>
#include <vector>

#include "convert/allocation.h"

namespace headrace::convert {
namespace {

// A measure at 4 bits says little of formats far below the average, on text unlike the
// calibration's. The delta rule's output is known to hurt more in long texts than in short ones.
std::vector<Format> allowed_formats(const Module& module, double bits) {
  constexpr int kWidest = 8;
  constexpr int kDeltaOutputBits = 5;
  const int whole = static_cast<int>(bits);
  int least = std::min(whole - 1, kWidest - 2);
  if (module.role == Role::delta_output && whole >= 3) {
    least = std::max(least, std::min(kDeltaOutputBits, whole + 1));
  }
  std::vector<Format> formats = formats_for(module.columns());
  std::erase_if(formats, [&](Format format) { return format.bits < least; });
  return formats;
}

// Divergence is quadratic in small errors, so it follows the weighted error from format to format.
// A sample of rows gives their ratios.
std::vector<Offer> make_offers(const Module& module, std::vector<Format> formats,
                               const Quantiser& quantiser) {
  constexpr std::uint64_t kSampleWeights = 1 << 15;
  constexpr std::uint64_t kLeastSampleRows = 8;
  // So that spare bytes are spent even where the calibration saw no harm.
  constexpr double kLeastDivergence = 1e-9;
  const std::uint64_t part_rows = module.parts[0].rows;
  const std::uint64_t rows = part_rows * module.parts.size();
  const std::uint64_t samples =
      std::min(rows, std::max(kLeastSampleRows, kSampleWeights / module.columns()));
  formats.push_back(probe_format(module.columns()));
  std::vector<double> errors(formats.size());
  for (std::uint64_t i = 0; i < samples; ++i) {
    const std::uint64_t row = (2 * i + 1) * rows / (2 * samples);
    const std::size_t part = row / part_rows;
    quantiser.add_errors(module.parts[part].slice(static_cast<int>(row % part_rows), 1),
                         module.sensitivity.importance_of(part), formats, errors);
  }
  const double divergence = std::max(module.sensitivity.divergence, kLeastDivergence);
  std::vector<Offer> offers;
  for (std::size_t i = 0; i + 1 < formats.size(); ++i) {
    // If the sample holds only zeros, each bit still quarters the other rows' error.
    const double ratio =
        errors.back() > 0 ? errors[i] / errors.back() : 256.0 / (1 << (2 * formats[i].bits));
    offers.push_back({formats[i].bytes(module.weights()), divergence * ratio});
  }
  return offers;
}

}  // namespace

std::uint64_t least_bytes(const Layout& layout, double bits) {
  std::uint64_t bytes = bytes_of(layout.kept);
  for (const Module& module : layout.modules) {
    bytes += allowed_formats(module, bits).front().bytes(module.weights());
  }
  return bytes;
}

std::uint64_t choose_formats(Layout& layout, double bits, std::uint64_t budget,
                             const Quantiser& quantiser) {
  std::vector<Module>& modules = layout.modules;
  std::vector<std::vector<Offer>> offers(modules.size());
  quantiser.pool.run(static_cast<int>(modules.size()), [&](int i, int /*thread*/) {
    offers[i] = make_offers(modules[i], allowed_formats(modules[i], bits), quantiser);
  });
  std::uint64_t bytes = bytes_of(layout.kept);
  const std::vector<std::size_t> chosen = allocate(offers, budget - std::min(budget, bytes));
  for (std::size_t i = 0; i < modules.size(); ++i) {
    modules[i].format = allowed_formats(modules[i], bits)[chosen[i]];
    bytes += offers[i][chosen[i]].bytes;
  }
  return bytes;
}

}  // namespace headrace::convert
