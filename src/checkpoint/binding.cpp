#include "checkpoint/binding.h"

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/portable_math.h"

namespace headrace::checkpoint {
namespace {

using Name = Dialect::Name;

class Binder {
 public:
  Binder(const Config& config, const Dialect& dialect, TensorTable& table, OnZeros on_zeros)
      : config_(config),
        model_(config.architecture),
        names_(dialect),
        table_(table),
        on_zeros_(std::move(on_zeros)) {}

  DecoderTensors decoder(Findings& warnings) {
    if (config_.family.hybrid) norms_are_raw_ = detect_raw_norms(warnings);
    DecoderTensors tensors;
    // Of two tied tensors, a save may keep either.
    const bool has_head = has(names_.head);
    const bool head_only = has_head && !has(names_.embedding) && !names_.converted &&
                           config_.head != Presence::required;
    tensors.embedding = embedding(head_only ? names_.head : names_.embedding);
    if (!head_only && (has_head || config_.head == Presence::required)) {
      tensors.head = matrix(names_.head, model_.vocabulary, model_.hidden);
    }
    tensors.final_norm = norm(names_.final_norm, model_.hidden);
    for (std::size_t i = 0; i < model_.layers.size(); ++i) {
      tensors.layers.push_back(layer(layer_scope(i), model_.layers[i]));
    }
    return tensors;
  }

  DraftHeadTensors draft_head(const HeadDialect& head) {
    scope_ = head.scope;
    DraftHeadTensors tensors;
    tensors.join = matrix(names_.draft.join, model_.hidden, 2 * model_.hidden);
    tensors.embedding_norm = norm(names_.draft.embedding_norm, model_.hidden);
    tensors.hidden_norm = norm(names_.draft.hidden_norm, model_.hidden);
    tensors.final_norm = norm(names_.draft.final_norm, model_.hidden);
    tensors.layer = layer(head.layer_scope, Mixer::attention);
    return tensors;
  }

 private:
  std::string layer_scope(std::size_t index) const {
    return fmt::format("{}.{}.", names_.layers, index);
  }
  std::string key(Name name, Name suffix = "") const {
    return fmt::format("{}{}{}", scope_, name, suffix);
  }
  bool has(Name module) const { return table_.has_matrix(key(module)); }

  Matrix matrix(Name module, int rows, int columns) {
    return table_.matrix(key(module), rows, columns);
  }

  // Its rows are looked up, so there is no input to transform.
  Matrix embedding(Name module) {
    Matrix table = matrix(module, model_.vocabulary, model_.hidden);
    if (table.transform) {
      throw Refusal(
          Fault::unsupported_encoding,
          fmt::format("tensor {} is an embedding with rotated or reordered columns, which "
                      "is not supported",
                      table.name));
    }
    return table;
  }

  Linear linear(Name module, int rows, int columns, Presence bias, const Rotation& shared = {}) {
    Linear result{.weight = table_.matrix(key(module), rows, columns, shared), .bias = {}};
    const std::string name = key(module, ".bias");
    if (bias == Presence::required || (bias == Presence::optional && table_.find(name))) {
      result.bias = table_.vector(name, {rows});
    }
    return result;
  }

  Vector norm(Name module, int size) { return gain(module, size, norms_are_raw_); }

  Vector gain(Name module, int size, bool zero_centred) {
    const std::string name = key(module, ".weight");
    Vector values = table_.vector(name, {size});
    if (zero_centred) std::ranges::for_each(values, [](float& value) { value += 1; });
    if (std::ranges::count(values, 0.0F) == size) on_zeros_(*table_.find(name));
    return values;
  }

  // A wrong guess gives fluent noise, so the first norm, whose gain is near 1, has the last word.
  bool detect_raw_norms(Findings& warnings) {
    const std::string name = fmt::format("{}{}.weight", layer_scope(0), names_.mixer_norm);
    const Vector values = table_.vector(name, {model_.hidden});
    const double mean = std::accumulate(values.begin(), values.end(), 0.0) / model_.hidden;
    const StoredTensor& tensor = *table_.find(name);
    if (mean > 1.7) {
      tensor.reject(
          fmt::format(
              "has mean {:.2f}; expected about 0 or 1. A converter has added 1 to the norms twice",
              mean),
          Fault::norm_shifted_twice);
    }
    // Training can raise a gain well above 1, so a raw layout gets the benefit of the doubt.
    const bool raw_layout = has_raw_layout(config_, names_, table_);
    const bool raw = mean < (raw_layout ? 0.75 : 0.5);
    if (raw != raw_layout) {
      warnings.push_back(
          {raw ? Fault::norm_not_shifted : Fault::norm_already_shifted, Severity::warning,
           tensor.describe(
               fmt::format("has mean {:.2f}, so despite the file's layout the norms are read as {}",
                           mean, raw ? "w" : "1 + w")),
           "Nothing needs doing here, but other programs will write noise with this file"});
    }
    return raw;
  }

  AttentionTensors attention() {
    const AttentionShape& shape = model_.attention;
    const Dialect::Attention& names = names_.attention;
    const int queries = shape.query_heads * shape.head_size;
    const int keys = shape.kv_heads * shape.head_size;
    AttentionTensors tensors;
    tensors.query =
        linear(names.query, queries * (shape.gated ? 2 : 1), model_.hidden, config_.qkv_bias);
    tensors.key = linear(names.key, keys, model_.hidden, config_.qkv_bias);
    tensors.value = linear(names.value, keys, model_.hidden, config_.qkv_bias);
    tensors.output = linear(names.output, model_.hidden, queries, config_.output_bias);
    if (config_.family.head_norms) {
      tensors.query_norm = norm(names.query_norm, shape.head_size);
      tensors.key_norm = norm(names.key_norm, shape.head_size);
    }
    return tensors;
  }

  Vector decay() {
    // Beyond these, exp(A_log) is no finite float, or is zero.
    constexpr double kMaxLog = 88;
    constexpr double kMinLog = -200;
    const std::string name = key(names_.delta.decay);
    Vector values = table_.vector(name, {model_.delta.value_heads});
    const double limit = names_.converted ? 0 : kMaxLog;
    for (float& value : values) {
      if (value > limit) {
        table_.find(name)->reject(fmt::format("holds {}; expected at most {}", value, limit));
      }
      if (!names_.converted)
        value = static_cast<float>(-portable::exp(std::max<double>(value, kMinLog)));
    }
    return values;
  }

  DeltaTensors delta() {
    const DeltaShape& shape = model_.delta;
    const Dialect::Delta& names = names_.delta;
    return {.qkv = matrix(names.qkv, shape.channels(), model_.hidden),
            .z = matrix(names.z, shape.values(), model_.hidden),
            .a = matrix(names.a, shape.value_heads, model_.hidden),
            .b = matrix(names.b, shape.value_heads, model_.hidden),
            .output = matrix(names.output, model_.hidden, shape.values()),
            .conv = table_.vector(key(names.conv, ".weight"), {shape.channels(), shape.conv_width}),
            .decay = decay(),
            .dt_bias = table_.vector(key(names.dt_bias), {shape.value_heads}),
            // The one norm that is never zero-centred.
            .norm = gain(names.norm, shape.value_size, /*zero_centred=*/false)};
  }

  // ParoQuant's, which all of a layer's routed experts share.
  struct Rotations {
    Rotation gate_up, down;
  };

  SwigluTensors swiglu(const Dialect::Swiglu& names, int width, Presence bias, Name within = "",
                       const Rotations& shared = {}) {
    const auto full = [&](Name name) { return fmt::format("{}{}", within, name); };
    return {.gate = linear(full(names.gate), width, model_.hidden, bias, shared.gate_up),
            .up = linear(full(names.up), width, model_.hidden, bias, shared.gate_up),
            .down = linear(full(names.down), model_.hidden, width, bias, shared.down)};
  }

  std::vector<SwigluTensors> separate_experts(const Rotations& shared) {
    std::vector<SwigluTensors> experts;
    for (int i = 0; i < model_.experts; ++i) {
      experts.push_back(swiglu(names_.expert, model_.ffn, Presence::never,
                               fmt::format("{}.{}.", names_.experts, i), shared));
    }
    return experts;
  }

  std::vector<SwigluTensors> stacked_experts(bool fused, const Rotations& shared) {
    const int count = model_.experts;
    const int pieces = fused ? 2 : 1;
    const TensorTable::Stack wide{count, pieces, model_.ffn, model_.hidden};
    const auto gates = table_.matrices(key(fused ? names_.fused_gate_up : names_.stacked.gate),
                                       wide, shared.gate_up);
    const auto ups = fused ? gates : table_.matrices(key(names_.stacked.up), wide, shared.gate_up);
    const auto downs = table_.matrices(key(fused ? names_.fused_down : names_.stacked.down),
                                       {count, 1, model_.hidden, model_.ffn}, shared.down);
    std::vector<SwigluTensors> experts(count);
    for (int i = 0; i < count; ++i) {
      experts[i].gate.weight = gates[i * pieces];
      experts[i].up.weight = ups[i * pieces + pieces - 1];
      experts[i].down.weight = downs[i];
    }
    return experts;
  }

  // Any tensor of a layout selects it, so that an error names the one that is really missing.
  std::vector<SwigluTensors> experts() {
    const Rotations shared{table_.rotation(key(names_.experts, ".gate_up_weight_"), model_.hidden),
                           table_.rotation(key(names_.experts, ".down_weight_"), model_.ffn)};
    if (has(names_.stacked.gate) || has(names_.stacked.up)) return stacked_experts(false, shared);
    if (has(names_.fused_gate_up) || has(names_.fused_down)) return stacked_experts(true, shared);
    return names_.experts.empty() ? stacked_experts(false, shared) : separate_experts(shared);
  }

  MixtureTensors mixture() {
    return {.router = matrix(names_.router, model_.experts, model_.hidden),
            .experts = experts(),
            .shared_gate = matrix(names_.shared_gate, 1, model_.hidden),
            .shared = swiglu(names_.shared, model_.shared_ffn, Presence::never)};
  }

  LayerTensors layer(std::string scope, Mixer mixer) {
    scope_ = std::move(scope);
    LayerTensors tensors;
    tensors.mixer_norm = norm(names_.mixer_norm, model_.hidden);
    if (mixer == Mixer::attention) {
      tensors.mixer = attention();
    } else {
      tensors.mixer = delta();
    }
    tensors.ffn_norm = norm(names_.ffn_norm, model_.hidden);
    if (config_.family.mixture) {
      tensors.ffn = mixture();
    } else {
      tensors.ffn = swiglu(names_.dense, model_.ffn, config_.ffn_bias);
    }
    return tensors;
  }

  const Config& config_;
  const Architecture& model_;
  const Dialect& names_;
  TensorTable& table_;
  OnZeros on_zeros_;
  std::string scope_;  // Goes before each name.
  bool norms_are_raw_ = false;
};

}  // namespace

// MLX moves the convolution's axes in the same step that adds 1 to the norms.
bool has_raw_layout(const Config& config, const Dialect& dialect, const TensorTable& table) {
  if (dialect.converted) return false;
  const std::vector<Mixer>& layers = config.architecture.layers;
  const auto first = std::ranges::find(layers, Mixer::delta) - layers.begin();
  const StoredTensor* conv =
      table.find(fmt::format("{}.{}.{}.weight", dialect.layers, first, dialect.delta.conv));
  return conv == nullptr || conv->shape.empty() || conv->shape.back() != 1;
}

DecoderTensors bind_tensors(const Config& config, const Dialect& dialect, TensorTable& table,
                            Findings& warnings) {
  // Some downloaders give a file its full size first, and fill it in later.
  const auto warn_once = [&, warned = false](const StoredTensor& norm) mutable {
    if (std::exchange(warned, true)) return;
    warnings.push_back(
        {Fault::zero_weights, Severity::warning,
         norm.describe("holds only zeros, as in an unfinished download; expect noise")});
  };
  DecoderTensors tensors = Binder(config, dialect, table, warn_once).decoder(warnings);
  table.check_all_taken();
  return tensors;
}

DraftHeadTensors bind_draft_head(const Config& config, const HeadDialect& dialect,
                                 TensorTable& table, const OnZeros& on_zeros) {
  return Binder(config, dialect.names, table, on_zeros).draft_head(dialect);
}

}  // namespace headrace::checkpoint
