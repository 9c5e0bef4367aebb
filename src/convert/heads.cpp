#include "convert/heads.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/dialect.h"
#include "checkpoint/head_dialect.h"

namespace headrace::convert {
namespace {

using checkpoint::StoredTensor;

std::vector<float> values_of(const StoredTensor& vector) {
  const auto count =
      static_cast<int>(vector.bytes / quant::bytes_of(vector.codec.value().encoding.scalar));
  return quant::dequantise({.codec = *vector.codec,
                            .rows = 1,
                            .columns = count,
                            .planes = {{{vector.file, vector.offset}}}});
}

double largest_gap(std::span<const float> one, std::span<const float> other) {
  double gap = 0;
  for (std::size_t i = 0; i < one.size(); ++i)
    gap = std::max<double>(gap, std::abs(one[i] - other[i]));
  return gap;
}

// Norms that are read the other way differ by 1, and rounding moves them by far less.
constexpr double kHalfAShift = 0.5;

std::vector<Tensor> widen(const checkpoint::DraftHeadTensors& head, HeadStyle style) {
  const Layout layout = lay_out_head(head, style, quant::Scalar::bf16);
  std::vector<Tensor> tensors = layout.kept;
  for (const Module& module : layout.modules) {
    tensors.push_back(plain_tensor(module.name, module.parts, module.stacked));
  }
  return tensors;
}

}  // namespace

bool is_from_gguf(const checkpoint::DraftHead& head) {
  std::string magic(4, '\0');
  head.stored.front().file->read(0, std::as_writable_bytes(std::span(magic)));
  return magic == "GGUF";
}

bool is_quantised(const checkpoint::DraftHead& head) {
  checkpoint::LayerTensors layer = head.tensors->layer;
  return std::ranges::any_of(kRoles, [&](Role role) {
    return std::ranges::any_of(matrices_of(layer, role), [](const checkpoint::Matrix* matrix) {
      return !matrix->codec.encoding.plain();
    });
  });
}

std::vector<Tensor> repackage(const checkpoint::DraftHead& head, HeadStyle style) {
  if (is_from_gguf(head)) {
    if (is_quantised(head))
      log::info("safetensors cannot hold a GGUF's blocks, so the head becomes BF16");
    return widen(*head.tensors, style);
  }
  const auto norms = head_norms(*head.tensors, style);
  const checkpoint::Dialect names = checkpoint::hf_dialect();
  std::vector<Tensor> tensors;
  for (const StoredTensor& stored : head.stored) {
    std::string_view name = checkpoint::without_model_prefixes(stored.name);
    if (checkpoint::has_head_prefix(name)) name.remove_prefix(name.find('.') + 1);
    // A drafter's repository may bring copies of these, which are the model's own.
    if (name.starts_with(names.embedding) || name.starts_with(names.head)) continue;
    const std::string new_name = style.prefix() + std::string(name);
    const auto norm = std::ranges::find(norms, name, &decltype(norms)::value_type::first);
    if (norm != norms.end() && largest_gap(norm->second, values_of(stored)) > kHalfAShift) {
      tensors.push_back(vector_tensor(new_name, norm->second, stored.codec->encoding.scalar));
    } else {
      tensors.push_back(copy_tensor(new_name, stored));
    }
  }
  return tensors;
}

void require_same_head(const checkpoint::DraftHead& written,
                       const checkpoint::DraftHead& original) {
  if (!written.tensors) fail("the head would not be usable where it is going: {}", written.problem);
  const auto norms = head_norms(*written.tensors, {});
  for (std::size_t i = 0; const auto& [name, gain] : head_norms(*original.tensors, {})) {
    if (largest_gap(gain, norms[i++].second) <= kHalfAShift) continue;
    log::warn("the head's {} is unusual, and will be misread unless --mtp-norms is given", name);
    break;
  }
  // GPTQ and AWQ tensors mean what the config beside them says.
  if (std::ranges::none_of(written.stored,
                           [](const auto& one) { return one.name.ends_with(".qweight"); })) {
    return;
  }
  checkpoint::LayerTensors before = original.tensors->layer;
  checkpoint::LayerTensors after = written.tensors->layer;
  for (const Role role : kRoles) {
    const std::vector<checkpoint::Matrix*> matrices = matrices_of(before, role);
    if (matrices.empty()) continue;
    if (quant::dequantise(matrices[0]->slice(0, 1)) !=
        quant::dequantise(matrices_of(after, role)[0]->slice(0, 1))) {
      fail("tensor {} would be misread without its own config.json; use a BF16 head",
           matrices[0]->name);
    }
  }
}

}  // namespace headrace::convert
