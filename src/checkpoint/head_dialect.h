// What each packaging calls a draft (MTP) head's tensors.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/dialect.h"

namespace headrace::checkpoint {

struct HeadDialect {
  Dialect names;
  std::string scope;        // Goes before names.draft.
  std::string layer_scope;  // Goes before the names of the head's layer.
  TensorTable::KeyOf keys;  // They drop whatever else the file holds.
};

// Whether the name starts with "mtp.", after any of a model's prefixes.
bool has_head_prefix(std::string_view name);

// Nothing if no tensor is a head's.
std::optional<HeadDialect> find_head_dialect(std::span<const StoredTensor> tensors);

// Whether there is a head, and no layer of a model. An embedding or an output head may come along.
bool is_head_alone(std::span<const StoredTensor> tensors);

}  // namespace headrace::checkpoint
