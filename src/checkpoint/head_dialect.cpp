#include "checkpoint/head_dialect.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"

namespace headrace::checkpoint {
namespace {

using Name = Dialect::Name;
using Twins = std::vector<std::pair<Name, Name>>;

constexpr std::string_view kScope = "mtp.";
constexpr std::string_view kLayerScope = "layers.0.";

// Only hybrids have heads, and both of them share their names.
Dialect hybrid_gguf_dialect() {
  return gguf_dialect({.name = {}, .gguf_name = {}, .hybrid = true});
}

// The modules of a head's layer: GGUF's name, then Hugging Face's.
Twins layer_twins() {
  const Dialect from = hybrid_gguf_dialect();
  const Dialect to = hf_dialect();
  Twins twins = {{from.mixer_norm, to.mixer_norm},
                 {from.ffn_norm, to.ffn_norm},
                 {from.attention.query, to.attention.query},
                 {from.attention.key, to.attention.key},
                 {from.attention.value, to.attention.value},
                 {from.attention.output, to.attention.output},
                 {from.attention.query_norm, to.attention.query_norm},
                 {from.attention.key_norm, to.attention.key_norm},
                 {from.router, to.router},
                 {from.shared_gate, to.shared_gate},
                 {from.fused_gate_up, to.fused_gate_up}};
  for (const auto block : {&Dialect::dense, &Dialect::shared, &Dialect::stacked}) {
    for (const auto part : {&Dialect::Swiglu::gate, &Dialect::Swiglu::up, &Dialect::Swiglu::down}) {
      twins.emplace_back(from.*block.*part, to.*block.*part);
    }
  }
  return twins;
}

// Ollama keeps "mtp." in a GGUF, and gives some of the layer's modules their GGUF names.
HeadDialect prefixed_dialect() {
  const std::string layer_scope = fmt::format("{}{}", kScope, kLayerScope);
  auto keys = [layer_scope, twins = layer_twins()](Name name) -> std::optional<std::string> {
    if (!has_head_prefix(name)) return std::nullopt;
    std::string key = hf_key(name);
    for (const auto& [gguf, hf] : twins) {
      if (key.starts_with(layer_scope) && key.substr(layer_scope.size()).starts_with(gguf) &&
          key[layer_scope.size() + gguf.size()] == '.') {
        return key.replace(layer_scope.size(), gguf.size(), hf);
      }
    }
    return key;
  };
  return {.names = hf_dialect(),
          .scope = std::string(kScope),
          .layer_scope = layer_scope,
          .keys = std::move(keys)};
}

HeadDialect block_dialect(int block) {
  return {.names = hybrid_gguf_dialect(),
          .scope = fmt::format("blk.{}.nextn.", block),
          .layer_scope = fmt::format("blk.{}.", block),
          .keys = [block](Name name) {
            return block_of(name) == block ? std::optional<std::string>(name) : std::nullopt;
          }};
}

// The first block that is marked as a head's or, in a file without block 0, the first of all.
std::optional<int> find_head_block(std::span<const StoredTensor> tensors) {
  std::optional<int> first;
  std::optional<int> marked;
  for (const StoredTensor& tensor : tensors) {
    const int block = block_of(tensor.name);
    if (block < 0) continue;
    first = std::min(block, first.value_or(block));
    if (marks_draft_block(tensor.name)) marked = std::min(block, marked.value_or(block));
  }
  return marked || first == 0 ? marked : first;
}

// A drafter's repository has no prefix, so only the tensors that no model has give it away.
bool marks_bare_head(const StoredTensor& tensor) {
  const std::string key = hf_key(tensor.name);
  return key.starts_with("pre_fc_norm_") || key == "fc.weight";
}

}  // namespace

bool has_head_prefix(std::string_view name) {
  return without_model_prefixes(name).starts_with(kScope);
}

std::optional<HeadDialect> find_head_dialect(std::span<const StoredTensor> tensors) {
  if (const auto block = find_head_block(tensors)) return block_dialect(*block);
  if (std::ranges::any_of(tensors, has_head_prefix, &StoredTensor::name)) return prefixed_dialect();
  if (std::ranges::none_of(tensors, marks_bare_head)) return std::nullopt;
  return HeadDialect{
      .names = hf_dialect(), .scope = {}, .layer_scope = std::string(kLayerScope), .keys = hf_key};
}

bool is_head_alone(std::span<const StoredTensor> tensors) {
  const std::optional<HeadDialect> head = find_head_dialect(tensors);
  return head && std::ranges::none_of(tensors, [&](const StoredTensor& tensor) {
           const Name name = without_model_prefixes(tensor.name);
           return (name.starts_with("layers.") || block_of(name) == 0) && !head->keys(tensor.name);
         });
}

}  // namespace headrace::checkpoint
