#include "convert/layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <utility>

#include "checkpoint/dialect.h"

namespace headrace::convert {
namespace {

using checkpoint::Matrix;
using checkpoint::Shape;
using checkpoint::StoredTensor;
using checkpoint::Vector;
using Name = checkpoint::Dialect::Name;

std::uint64_t elements(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies());
}

Shape shape_of(const std::vector<Matrix>& parts, bool stacked, std::uint64_t columns) {
  const auto rows = static_cast<std::uint64_t>(parts[0].rows);
  return stacked ? Shape{parts.size(), rows, columns} : Shape{rows, columns};
}

// The codes are streamed. The scales and the biases, a sixteenth of the source at most, wait.
void add_quantised(const Module& module, const Quantiser& quantiser, std::vector<Tensor>& tensors) {
  const Format format = module.format.value();
  const auto waiting = std::make_shared<Quantised>();
  const Shape groups = shape_of(module.parts, module.stacked, module.columns() / format.group);
  const std::uint64_t group_bytes = elements(groups) * sizeof(std::uint16_t);
  const auto codes = [&module, &quantiser, format, waiting, group_bytes](const Sink& sink) {
    waiting->scales.reserve(group_bytes);
    waiting->biases.reserve(group_bytes);
    for (std::size_t part = 0; part < module.parts.size(); ++part) {
      for_each_piece(module.parts[part], [&](const Matrix& piece) {
        const Quantised made =
            quantiser.quantise(piece, format, module.sensitivity.importance_of(part));
        sink(made.codes);
        waiting->scales.insert(waiting->scales.end(), made.scales.begin(), made.scales.end());
        waiting->biases.insert(waiting->biases.end(), made.biases.begin(), made.biases.end());
      });
    }
  };
  tensors.push_back({module.name + ".weight", "U32",
                     shape_of(module.parts, module.stacked, module.columns() * format.bits / 32),
                     codes, module.weights() * format.bits / 8});
  for (const auto plane : {&Quantised::scales, &Quantised::biases}) {
    tensors.push_back(
        {module.name + (plane == &Quantised::scales ? ".scales" : ".biases"),
         type_name(quantiser.scalar), groups,
         [waiting, plane](const Sink& sink) { sink(std::exchange(*waiting.*plane, {})); },
         group_bytes});
  }
}

using NamedVectors = std::vector<std::pair<std::string, Vector>>;

// Those that a hybrid stores as w or as 1 + w.
NamedVectors layer_norms(const checkpoint::LayerTensors& layer, const std::string& scope) {
  const checkpoint::Dialect names = checkpoint::hf_dialect();
  NamedVectors norms;
  const auto add = [&](Name name, const Vector& gain) {
    if (!gain.empty()) norms.emplace_back(fmt::format("{}{}.weight", scope, name), gain);
  };
  add(names.mixer_norm, layer.mixer_norm);
  add(names.ffn_norm, layer.ffn_norm);
  if (const auto* attention = std::get_if<checkpoint::AttentionTensors>(&layer.mixer)) {
    add(names.attention.query_norm, attention->query_norm);
    add(names.attention.key_norm, attention->key_norm);
  }
  return norms;
}

Name name_of(Role role, bool mixture) {
  const checkpoint::Dialect names = checkpoint::hf_dialect();
  const checkpoint::Dialect::Swiglu& block = mixture ? names.shared : names.dense;
  const std::array<Name, kRoles.size()> by_role{names.attention.query,
                                                names.attention.key,
                                                names.attention.value,
                                                names.attention.output,
                                                names.delta.qkv,
                                                names.delta.z,
                                                names.delta.output,
                                                block.gate,
                                                block.up,
                                                block.down,
                                                names.stacked.gate,
                                                names.stacked.up,
                                                names.stacked.down};
  return by_role[static_cast<std::size_t>(role)];
}

// A wrong route or a wrong decay is not noise that averages out, and these matrices are tiny.
void add_matrices(checkpoint::LayerTensors layer, const std::string& scope, int index,
                  Layout& layout) {
  const checkpoint::Dialect names = checkpoint::hf_dialect();
  const auto keep = [&](Name name, const Matrix& matrix) {
    layout.kept.push_back(plain_tensor(scope + std::string(name), {matrix}, false));
  };
  if (const auto* delta = std::get_if<checkpoint::DeltaTensors>(&layer.mixer)) {
    keep(names.delta.a, delta->a);
    keep(names.delta.b, delta->b);
  }
  const auto* mixture = std::get_if<checkpoint::MixtureTensors>(&layer.ffn);
  if (mixture != nullptr) {
    keep(names.router, mixture->router);
    keep(names.shared_gate, mixture->shared_gate);
  }
  for (const Role role : kRoles) {
    Module module{
        scope + std::string(name_of(role, mixture != nullptr)), {}, is_routed(role), role, index};
    for (const Matrix* matrix : matrices_of(layer, role)) module.parts.push_back(*matrix);
    if (!module.parts.empty()) layout.modules.push_back(std::move(module));
  }
}

// Neither the text model's nor its head's: a vision tower, or a fine-tune's own module.
bool is_beside_model(Name name) {
  const checkpoint::Dialect names = checkpoint::hf_dialect();
  const std::array roots = {names.embedding, names.layers, names.final_norm, names.head};
  const std::string key = checkpoint::hf_keys()(name).value_or("");
  if (key.empty()) return checkpoint::is_vision_tensor(name);
  return std::ranges::count(roots, Name(key).substr(0, key.find('.'))) == 0;
}

// Biases, and the delta rule's vectors, which roles hold in another form than files do.
void copy_vectors(const checkpoint::Architecture& architecture,
                  std::span<const StoredTensor> stored, const std::string& prefix, Layout& layout) {
  const checkpoint::Dialect::Delta delta = checkpoint::hf_dialect().delta;
  const auto key_of = checkpoint::hf_keys();
  for (const StoredTensor& tensor : stored) {
    if (is_beside_model(tensor.name)) continue;
    const std::string key = key_of(tensor.name).value_or("");
    const bool conv = key.ends_with(fmt::format("{}.weight", delta.conv));
    if (!conv && !key.ends_with(".bias") && !key.ends_with(delta.decay) &&
        !key.ends_with(delta.dt_bias) && !key.ends_with(fmt::format("{}.weight", delta.norm))) {
      continue;
    }
    const std::uint64_t count = elements(tensor.shape);
    const auto taps = static_cast<std::uint64_t>(architecture.delta.conv_width);
    layout.kept.push_back(copy_tensor(prefix + key, tensor));
    layout.kept.back().shape = conv ? Shape{count / taps, taps, 1} : Shape{count};
  }
}

// transformers has a module for each expert.
void unstack(const std::string& scope, Layout& layout) {
  const checkpoint::Dialect names = checkpoint::hf_dialect();
  for (const Module& stack : std::exchange(layout.modules, {})) {
    for (int expert = 0; const Matrix& part : stack.parts) {
      const std::string name = stack.stacked
                                   ? fmt::format("{}{}.{}{}", scope, names.experts, expert++,
                                                 stack.name.substr(stack.name.rfind('.')))
                                   : stack.name;
      layout.modules.push_back({name, {part}, false, stack.role});
    }
  }
}

// From [out, colours, time, height, width] to MLX's order, with the colours last.
Tensor with_channels_last(Tensor tensor) {
  const std::size_t size = checkpoint::element_bytes(tensor.type);
  const std::size_t colours = tensor.shape[1];
  const std::size_t places = tensor.shape[2] * tensor.shape[3] * tensor.shape[4];
  std::rotate(tensor.shape.begin() + 1, tensor.shape.begin() + 2, tensor.shape.end());
  tensor.content = [original = tensor.content, size, colours, places](const Sink& sink) {
    std::vector<std::byte> from;
    original([&](std::span<const std::byte> piece) {
      from.insert(from.end(), piece.begin(), piece.end());
    });
    std::vector<std::byte> to(from.size());
    for (std::size_t i = 0; i * size < from.size(); ++i) {
      const std::size_t within = i % (colours * places);
      const std::size_t moved = i - within + within % places * colours + within / places;
      std::copy_n(&from[i * size], size, &to[moved * size]);
    }
    sink(to);
  };
  return tensor;
}

constexpr const char* kHeadLayer = "layers.0.";

}  // namespace

Tensor plain_tensor(const std::string& module, std::vector<Matrix> parts, bool stacked) {
  const quant::Encoding& encoding = parts[0].codec.encoding;
  const quant::Scalar type = encoding.plain() ? encoding.scalar : quant::Scalar::bf16;
  const Shape shape = shape_of(parts, stacked, parts[0].columns);
  const auto content = [parts = std::move(parts), type](const Sink& sink) {
    for (const Matrix& part : parts) {
      for_each_piece(part, [&](const Matrix& piece) {
        vector_tensor("", quant::dequantise(piece), type).content(sink);
      });
    }
  };
  return {module + ".weight", type_name(type), shape, content,
          elements(shape) * quant::bytes_of(type)};
}

std::uint64_t Layout::weights() const {
  std::uint64_t count = 0;
  for (const Module& module : modules) count += module.weights();
  for (const Tensor& tensor : kept) count += elements(tensor.shape);
  return count;
}

// Norms are in the model's own type, as MLX would widen every activation to that of a wider one.
Layout lay_out_decoder(const checkpoint::Checkpoint& checkpoint,
                       std::span<const StoredTensor> stored) {
  const checkpoint::Dialect names = checkpoint::hf_dialect();
  const checkpoint::DecoderTensors& tensors = checkpoint.tensors;
  const std::string outer =
      checkpoint.architecture.family.starts_with("qwen3_5") ? "language_model." : "";
  const std::string inner = outer + "model.";
  const quant::Scalar type = tensors.embedding.codec.encoding.scalar;
  Layout layout;
  layout.modules.push_back({inner + std::string(names.embedding), {tensors.embedding}});
  for (int index = 0; index < std::ssize(tensors.layers); ++index) {
    const std::string scope = fmt::format("{}{}.{}.", inner, names.layers, index);
    add_matrices(tensors.layers[index], scope, index, layout);
    for (const auto& [name, gain] : layer_norms(tensors.layers[index], scope)) {
      layout.kept.push_back(vector_tensor(name, gain, type));
    }
  }
  copy_vectors(checkpoint.architecture, stored, inner, layout);
  layout.kept.push_back(
      vector_tensor(fmt::format("{}{}.weight", inner, names.final_norm), tensors.final_norm, type));
  if (tensors.head) layout.modules.push_back({outer + std::string(names.head), {*tensors.head}});
  return layout;
}

Layout lay_out_head(const checkpoint::DraftHeadTensors& head, HeadStyle style, quant::Scalar type) {
  const std::string prefix = style.prefix();
  Layout layout;
  layout.kept.push_back(
      plain_tensor(prefix + std::string(checkpoint::hf_dialect().draft.join), {head.join}, false));
  add_matrices(head.layer, prefix + kHeadLayer, 0, layout);
  if (!style.mlx) unstack(prefix + kHeadLayer, layout);
  for (const auto& [name, values] : head_norms(head, style)) {
    layout.kept.push_back(vector_tensor(prefix + name, values, type));
  }
  return layout;
}

NamedVectors head_norms(const checkpoint::DraftHeadTensors& head, HeadStyle style) {
  const checkpoint::Dialect::Draft names = checkpoint::hf_dialect().draft;
  NamedVectors norms = layer_norms(head.layer, kHeadLayer);
  norms.emplace_back(fmt::format("{}.weight", names.embedding_norm), head.embedding_norm);
  norms.emplace_back(fmt::format("{}.weight", names.hidden_norm), head.hidden_norm);
  norms.emplace_back(fmt::format("{}.weight", names.final_norm), head.final_norm);
  if (style.mlx) return norms;
  for (auto& norm : norms) std::ranges::for_each(norm.second, [](float& value) { value -= 1; });
  return norms;
}

// A fine-tune's own tower keeps its names.
std::vector<Tensor> vision_tower(std::span<const StoredTensor> stored) {
  constexpr Name kOfficial = "visual.";
  std::vector<Tensor> tensors;
  for (const StoredTensor& tensor : stored) {
    const Name name = checkpoint::without_model_prefixes(tensor.name);
    if (!is_beside_model(name)) continue;
    if (!name.starts_with(kOfficial)) {
      tensors.push_back(copy_tensor(tensor.name, tensor));
      continue;
    }
    Tensor copy =
        copy_tensor(fmt::format("vision_tower.{}", name.substr(kOfficial.size())), tensor);
    const bool convolves = copy.shape.size() == 5 && checkpoint::element_bytes(copy.type) > 0;
    tensors.push_back(convolves ? with_channels_last(std::move(copy)) : std::move(copy));
  }
  return tensors;
}

std::vector<Tensor> tensors_of(const Layout& layout, const Quantiser& quantiser) {
  std::vector<Tensor> tensors = layout.kept;
  for (const Module& module : layout.modules) {
    add_quantised(module, quantiser, tensors);
  }
  return tensors;
}

}  // namespace headrace::convert
