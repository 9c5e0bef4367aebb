#include "convert/affine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/half.h"
#include "quant/codecs.h"

namespace headrace::convert {
namespace {

// Four lanes on any CPU, so that a conversion gives the same bytes everywhere.
using Floats = float __attribute__((vector_size(16)));
constexpr int kLanes = 4;
constexpr int kLargestGroup = 128;
constexpr float kLargestWeight = 30000;  // F16 must hold the range of a group.

float total(Floats lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

float rounded(quant::Scalar type, float value) {
  std::array<std::byte, sizeof(float)> stored{};
  store_scalar(type, value, stored.data(), 0);
  return quant::load_scalar(type, stored.data(), 0);
}

struct Grid {
  float scale = 0;
  float bias = 0;
};

// The weights that share a scale and a bias.
class Group {
 public:
  Group(const float* weights, const float* importance, Format format)
      : vectors_(format.group / kLanes), top_(static_cast<float>((1 << format.bits) - 1)) {
    std::memcpy(weights_.data(), weights, format.group * sizeof(float));
    const auto [low, high] = std::minmax_element(weights, weights + format.group);
    low_ = *low;
    step_ = (*high - *low) / top_;
    if (importance == nullptr) {
      std::fill_n(shares_.begin(), vectors_, Floats{} + 1);
    } else {
      std::memcpy(shares_.data(), importance, format.group * sizeof(float));
    }
    mass_ = total(std::accumulate(shares_.begin(), shares_.begin() + vectors_, Floats{}));
    for (int i = 0; i < vectors_; ++i) shares_[i] /= mass_;
  }

  // A grid from the lowest weight to the highest is seldom the best. This tries trimming each end,
  // and refits every try to its own codes.
  Grid best_grid(quant::Scalar type) const {
    constexpr std::array kTrims{-0.2F, 0.2F, 0.6F, 1.0F};  // In steps.
    Fit best = fit({step_, low_});
    for (const float below : kTrims) {
      for (const float above : kTrims) {
        const Fit tried = fit({step_ * (1 - (below + above) / top_), low_ + below * step_});
        if (tried.refitted_error < best.refitted_error) best = tried;
      }
    }
    const Grid grid = fit(best.refitted).refitted;
    const float scale = rounded(type, grid.scale);
    return {scale, rounded(type, grid.bias + fit({scale, grid.bias}).mean_miss)};
  }

  // Packs the codes as one bit stream, and returns the error.
  double encode(Grid grid, int bits, std::byte* out) const {
    const float inverse = inverse_of(grid.scale);
    Floats error{};
    std::uint64_t pending = 0;
    int held = 0;
    for (int i = 0; i < vectors_; ++i) {
      const Floats code = codes(i, grid.bias, inverse);
      const Floats miss = weights_[i] - grid.bias - code * grid.scale;
      error += shares_[i] * miss * miss;
      for (int lane = 0; lane < kLanes; ++lane, held += bits) {
        pending |= static_cast<std::uint64_t>(static_cast<int>(code[lane])) << held;
      }
      for (; held >= 8; held -= 8, pending >>= 8) *out++ = static_cast<std::byte>(pending);
    }
    return double{total(error)} * mass_;
  }

 private:
  struct Fit {
    Grid refitted;
    float refitted_error;
    float mean_miss;
  };

  static float inverse_of(float scale) { return scale > 1e-30F ? 1 / scale : 0; }

  Floats codes(int i, float bias, float inverse) const {
    constexpr float kRounder = 0x1.8p23F;
    const Floats top = Floats{} + top_;
    Floats code = (weights_[i] - bias) * inverse;
    code = code > Floats{} ? code : Floats{};
    code = code < top ? code : top;
    return (code + kRounder) - kRounder;
  }

  // Weighted least squares on what the grid misses, which is small enough for floats.
  Fit fit(Grid grid) const {
    const float inverse = inverse_of(grid.scale);
    Floats code_sum{}, code_squares{}, miss_sum{}, miss_squares{}, products{};
    for (int i = 0; i < vectors_; ++i) {
      const Floats code = codes(i, grid.bias, inverse);
      const Floats miss = weights_[i] - grid.bias - code * grid.scale;
      const Floats weighed_code = shares_[i] * code;
      const Floats weighed_miss = shares_[i] * miss;
      code_sum += weighed_code;
      code_squares += weighed_code * code;
      miss_sum += weighed_miss;
      miss_squares += weighed_miss * miss;
      products += weighed_code * miss;
    }
    const float mean_code = total(code_sum);
    const float mean_miss = total(miss_sum);
    const float variance = total(code_squares) - mean_code * mean_code;
    const float covariance = total(products) - mean_code * mean_miss;
    // With all the importance on one code, the slope would be rounding noise.
    const float slope = variance > 1e-4F * top_ * top_ ? covariance / variance : 0;
    return {.refitted = {grid.scale + slope, grid.bias + mean_miss - slope * mean_code},
            .refitted_error = total(miss_squares) - mean_miss * mean_miss - slope * covariance,
            .mean_miss = mean_miss};
  }

  std::array<Floats, kLargestGroup / kLanes> weights_;
  std::array<Floats, kLargestGroup / kLanes> shares_;  // Of the group's importance.
  int vectors_;
  float top_;
  float low_;
  float step_;
  float mass_;
};

std::vector<float> read_weights(const quant::EncodedMatrix& matrix) {
  std::vector<float> weights = quant::dequantise(matrix);
  for (const float weight : weights) {
    if (!(std::abs(weight) <= kLargestWeight)) {
      fail("tensor {} holds {}; expected weights within ±{}", matrix.name, weight, kLargestWeight);
    }
  }
  return weights;
}

Quantised with_room(std::size_t weights, Format format) {
  const std::vector<std::byte> scalars(weights / format.group * sizeof(std::uint16_t));
  return {std::vector<std::byte>(weights * format.bits / 8), scalars, scalars};
}

// `weights` are whole rows, which start at weight `first` of `out`.
double quantise_rows(std::span<const float> weights, const Importance& importance, Format format,
                     quant::Scalar type, std::size_t first, Quantised& out) {
  double error = 0;
  for (std::size_t i = 0; i < weights.size(); i += format.group) {
    const Group group(&weights[i],
                      importance.empty() ? nullptr : &importance[i % importance.size()], format);
    const Grid grid = group.best_grid(type);
    store_scalar(type, grid.scale, out.scales.data(), (first + i) / format.group);
    store_scalar(type, grid.bias, out.biases.data(), (first + i) / format.group);
    error += group.encode(grid, format.bits, &out.codes[(first + i) * format.bits / 8]);
  }
  return error;
}

}  // namespace

std::vector<Format> formats_for(int columns) {
  std::vector<Format> formats;
  for (int bits = 2; bits <= 8; ++bits) {
    for (int group = kLargestGroup; quant::is_mlx_affine(bits, group); group /= 2) {
      if (columns % group == 0) formats.push_back({bits, group});
    }
  }
  return formats;
}

Quantised Quantiser::quantise(const quant::EncodedMatrix& source, Format format,
                              const Importance& importance) const {
  constexpr int kTaskWeights = 1 << 14;
  const std::size_t columns = source.columns;
  const int rows = std::max(1, kTaskWeights / source.columns);
  Quantised out = with_room(source.rows * columns, format);
  pool.run((source.rows + rows - 1) / rows, [&](int task, int /*thread*/) {
    const int first = task * rows;
    quantise_rows(read_weights(source.slice(first, std::min(rows, source.rows - first))),
                  importance, format, scalar, first * columns, out);
  });
  return out;
}

quant::EncodedMatrix Quantiser::matrix(const quant::EncodedMatrix& source, Format format,
                                       const Importance& importance) const {
  Quantised parts = quantise(source, format, importance);
  const auto plane = [](std::vector<std::byte>& bytes) {
    return quant::EncodedMatrix::Plane{std::make_shared<MemorySource>(std::move(bytes))};
  };
  return {.codec = quant::mlx_affine(format.bits, format.group, scalar),
          .rows = source.rows,
          .columns = source.columns,
          .planes = {plane(parts.codes), plane(parts.scales), plane(parts.biases)}};
}

void Quantiser::add_errors(const quant::EncodedMatrix& row, const Importance& importance,
                           std::span<const Format> formats, std::span<double> errors) const {
  const std::vector<float> weights = read_weights(row);
  for (std::size_t i = 0; i < formats.size(); ++i) {
    Quantised unused = with_room(weights.size(), formats[i]);
    errors[i] += quantise_rows(weights, importance, formats[i], scalar, 0, unused);
  }
}

void store_scalar(quant::Scalar type, float value, std::byte* values, std::size_t index) {
  if (type == quant::Scalar::f32) {
    std::memcpy(values + index * sizeof value, &value, sizeof value);
    return;
  }
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint16_t half =
      type == quant::Scalar::f16
          ? float_to_f16(value)
          : static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
  std::memcpy(values + index * sizeof half, &half, sizeof half);
}

}  // namespace headrace::convert
