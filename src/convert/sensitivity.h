// What calibration finds out about a model.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "convert/affine.h"
#include "convert/roles.h"

namespace headrace::convert {

// The format in which a matrix is tried.
constexpr Format probe_format(int columns) { return {4, columns % 64 == 0 ? 64 : 32}; }

struct Sensitivity {
  double divergence = 0;  // The KL divergence that this matrix alone causes in its probe format.
  std::vector<Importance> importance = {{}};  // One for each expert, or one for all.

  const Importance& importance_of(std::size_t part) const {
    return importance[part % importance.size()];
  }
};

using LayerSensitivity = std::map<Role, Sensitivity>;

struct ModelSensitivity {
  Sensitivity embedding;  // In both its uses, if the output head is tied to it.
  std::vector<LayerSensitivity> layers;
  Sensitivity head;
};

// Gathers the importance of a matrix's columns from the rows that it is given.
class ImportanceMeter {
 public:
  void add(std::span<const float> row);
  Importance importance() const;

 private:
  std::vector<double> squares_;
  int rows_ = 0;
};

}  // namespace headrace::convert
