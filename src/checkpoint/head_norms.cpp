#include "checkpoint/head_norms.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <string_view>

#include "base/error.h"

namespace headrace::checkpoint {
namespace {

using Norms = DraftHeadOptions::Norms;

double mean_of(const Vector& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// Where the mean of a norm's gain lies in the heads that have been measured. It is narrower than 1,
// so a stored mean fits it in one reading at most.
struct Band {
  double low, high;

  bool holds(double mean) const { return mean >= low && mean <= high; }
};

constexpr Band kInputBand = {0.75, 1.35};

// Only the norms before fc have gains below this.
constexpr double kLeastGain = 0.35;

// Measured heads lie 0.19 to 0.56 above the decoder's norms of the same name; untrained ones, at 0.
Band band_above(double decoder_mean) { return {decoder_mean - 0.1, decoder_mean + 0.6}; }

struct Norm {
  std::string_view name;
  Vector* values;
  std::optional<Band> band = {};  // The two norms before fc have no twin in the decoder.
  bool raw = false;

  double mean() const { return mean_of(*values); }
};

using HeadNorms = std::array<Norm, 7>;

HeadNorms list_norms(DraftHeadTensors& head, const DecoderTensors& decoder) {
  Vector queries;
  Vector keys;
  Vector ffns;
  for (const LayerTensors& layer : decoder.layers) {
    ffns.push_back(static_cast<float>(mean_of(layer.ffn_norm)));
    if (const auto* attention = std::get_if<AttentionTensors>(&layer.mixer)) {
      queries.push_back(static_cast<float>(mean_of(attention->query_norm)));
      keys.push_back(static_cast<float>(mean_of(attention->key_norm)));
    }
  }
  if (queries.empty()) queries = keys = {1};
  auto& attention = std::get<AttentionTensors>(head.layer.mixer);
  return {{{"pre_fc_norm_embedding", &head.embedding_norm},
           {"pre_fc_norm_hidden", &head.hidden_norm},
           {"input_layernorm", &head.layer.mixer_norm, kInputBand},
           {"q_norm", &attention.query_norm, band_above(mean_of(queries))},
           {"k_norm", &attention.key_norm, band_above(mean_of(keys))},
           {"post_attention_layernorm", &head.layer.ffn_norm, band_above(mean_of(ffns))},
           {"norm", &head.final_norm, band_above(mean_of(decoder.final_norm))}}};
}

// The gains before fc are as low as 0.27, so their sign tells. Just above 0, where an untrained
// norm lies, the layer's input norm does.
bool is_raw_before_fc(const Vector& norm, const DraftHeadTensors& head) {
  const double mean = mean_of(norm);
  return mean < 0 || (mean < 0.2 && mean_of(head.layer.mixer_norm) < 0.5);
}

void detect(HeadNorms& norms, const DraftHeadTensors& head, Norms usual) {
  const bool leader_is_raw = is_raw_before_fc(head.embedding_norm, head);
  const bool as_usual = usual == (leader_is_raw ? Norms::raw : Norms::shifted);
  // One mean that fits neither reading shows a head unlike those measured. The bands then say
  // nothing, and the norm that is surest speaks for all.
  const bool familiar = std::ranges::all_of(norms, [](const Norm& norm) {
    return !norm.band || norm.band->holds(norm.mean()) || norm.band->holds(norm.mean() + 1);
  });
  for (Norm& norm : norms) {
    if (as_usual || !familiar) {
      norm.raw = leader_is_raw || norm.mean() < (norm.band ? kLeastGain : 0);
    } else {
      norm.raw = norm.band ? !norm.band->holds(norm.mean()) : is_raw_before_fc(*norm.values, head);
    }
  }
}

std::string describe(const HeadNorms& norms) {
  std::string raw;
  std::string shifted;
  for (const Norm& norm : norms) {
    std::string& list = norm.raw ? raw : shifted;
    list += fmt::format("{}{}", list.empty() ? "" : ", ", norm.name);
  }
  if (raw.empty()) return "norms shifted";
  if (shifted.empty()) return "norms raw";
  return fmt::format("norms mixed (raw: {}; shifted: {})", raw, shifted);
}

}  // namespace

std::string settle_norms(DraftHeadTensors& head, const DecoderTensors& decoder, Norms asked,
                         Norms usual) {
  HeadNorms norms = list_norms(head, decoder);
  for (Norm& norm : norms) norm.raw = asked == Norms::raw;
  if (asked == Norms::detect) detect(norms, head, usual);
  for (const Norm& norm : norms) {
    if (norm.raw) std::ranges::for_each(*norm.values, [](float& value) { value += 1; });
  }
  return describe(norms) + (asked == Norms::detect ? "" : ", as asked");
}

}  // namespace headrace::checkpoint
