#include "checkpoint/audit_norms.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/dialect.h"

namespace headrace::checkpoint {
namespace {

constexpr double kLeastMeanGain = 0.5;
constexpr double kMostPlainGain = 1.7;  // Of the one norm that is never shifted.
constexpr double kTolerance = 0.25;     // Of a gap of 1 between neighbouring layers.

struct Norm {
  std::string name;
  const Vector* gains;
  double mean =
      std::accumulate(gains->begin(), gains->end(), 0.0) / static_cast<double>(gains->size());
};

// The norms that have one name, from layer to layer.
using Series = std::vector<Norm>;

struct AllNorms {
  Series mixer, ffn, query, key, last;
  Series delta;
};

AllNorms list_norms(const DecoderTensors& tensors, const Dialect& names) {
  AllNorms norms;
  for (std::size_t i = 0; i < tensors.layers.size(); ++i) {
    const auto add = [&](Series& series, Dialect::Name module, const Vector& gains) {
      series.push_back({fmt::format("{}.{}.{}.weight", names.layers, i, module), &gains});
    };
    const LayerTensors& layer = tensors.layers[i];
    add(norms.mixer, names.mixer_norm, layer.mixer_norm);
    add(norms.ffn, names.ffn_norm, layer.ffn_norm);
    if (const auto* attention = std::get_if<AttentionTensors>(&layer.mixer)) {
      add(norms.query, names.attention.query_norm, attention->query_norm);
      add(norms.key, names.attention.key_norm, attention->key_norm);
    } else {
      add(norms.delta, names.delta.norm, std::get<DeltaTensors>(layer.mixer).norm);
    }
  }
  norms.last.push_back({fmt::format("{}.weight", names.final_norm), &tensors.final_norm});
  return norms;
}

double mean_of(const Series& series) {
  double sum = 0;
  for (const Norm& norm : series) sum += norm.mean;
  return sum / static_cast<double>(series.size());
}

// 1 or -1 if the norm lies that far from both of its nearest namesakes; otherwise 0.
int gap_at(const Series& series, std::size_t index) {
  if (series.size() < 3) return 0;
  const std::size_t first = std::clamp<std::size_t>(index, 1, series.size() - 2) - 1;
  for (const int gap : {-1, 1}) {
    const auto is_that_far = [&](const Norm& other) {
      return std::abs(series[index].mean - other.mean - gap) < kTolerance;
    };
    if (std::ranges::count_if(std::span(series).subspan(first, 3), is_that_far) == 2) return gap;
  }
  return 0;
}

bool is_bf16(float value) { return (std::bit_cast<std::uint32_t>(value) & 0xffffU) == 0; }

// Adding 1 in F32 to a BF16 from 0 to 2 gives a BF16 at most every second time. So where the mean
// tells nothing, as with the final norm, the last bits still can.
bool is_untouched_bf16(const Vector& gains) {
  constexpr std::size_t kProof = 32;
  if (!std::ranges::all_of(gains, is_bf16)) return false;
  const std::set<float> distinct(gains.begin(), gains.end());
  return std::cmp_greater_equal(std::distance(distinct.lower_bound(1), distinct.lower_bound(3)),
                                kProof);
}

// Adding 1 to a BF16 gives a multiple of 1/256 wherever the sum is below 0.5.
bool has_finer_gains(const Norm& norm) {
  constexpr int kProof = 2;
  const auto is_finer = [](float gain) {
    return std::abs(gain) < 0.5F && 256 * gain != std::floor(256 * gain);
  };
  return std::ranges::all_of(*norm.gains, is_bf16) &&
         std::ranges::count_if(*norm.gains, is_finer) >= kProof;
}

// Finer gains in other norms mean that they were trained, or shifted, in a wider type.
bool only_last_is_finer(const AllNorms& norms) {
  for (const Series* series : {&norms.mixer, &norms.ffn, &norms.query, &norms.key}) {
    if (std::ranges::any_of(*series, has_finer_gains)) return false;
  }
  return has_finer_gains(norms.last.front());
}

void report(Fault fault, const Norm& norm, std::string_view evidence, Findings& findings) {
  findings.push_back(
      {fault, Severity::warning,
       fmt::format("tensor {} has a mean gain of {:.2f}{}, so it seems to have been "
                   "shifted by 1 {}; expect worse replies",
                   norm.name, norm.mean, evidence,
                   fault == Fault::norm_not_shifted ? "once too seldom" : "once too often")});
}

void audit_series(const Series& series, bool shifted_in_f32, Findings& findings) {
  for (std::size_t i = 0; i < series.size(); ++i) {
    const Norm& norm = series[i];
    if (std::ranges::count(*norm.gains, 0.0F) == std::ssize(*norm.gains)) continue;
    if (const int gap = gap_at(series, i); gap != 0) {
      report(gap < 0 ? Fault::norm_not_shifted : Fault::norm_shifted_twice, norm,
             ", unlike those of the layers beside it", findings);
    } else if (norm.mean < kLeastMeanGain && mean_of(series) < kLeastMeanGain) {
      report(Fault::norm_not_shifted, norm, "", findings);
    } else if (shifted_in_f32 && is_untouched_bf16(*norm.gains)) {
      report(Fault::norm_not_shifted, norm, " and, unlike other norms, still holds BF16 values",
             findings);
    }
  }
}

}  // namespace

Findings audit_norms(const Checkpoint& checkpoint) {
  const Family& family =
      *std::ranges::find(kFamilies, checkpoint.architecture.family, &Family::name);
  if (!family.hybrid) return {};
  const bool gguf = !checkpoint.head_leads.gguf.empty();
  const AllNorms norms = list_norms(checkpoint.tensors, gguf ? gguf_dialect(family) : hf_dialect());
  const bool shifted_in_f32 = gguf && !std::ranges::all_of(*norms.mixer.front().gains, is_bf16);

  Findings findings;
  for (const Series* series : {&norms.mixer, &norms.ffn, &norms.query, &norms.key, &norms.last}) {
    audit_series(*series, shifted_in_f32, findings);
  }
  if (findings.empty() && only_last_is_finer(norms)) {
    report(Fault::norm_not_shifted, norms.last.front(),
           " and small values that adding 1 cannot give", findings);
  }
  if (!norms.delta.empty() && mean_of(norms.delta) > kMostPlainGain) {
    report(Fault::norm_shifted_twice, norms.delta.front(), "", findings);
  }
  return findings;
}

}  // namespace headrace::checkpoint
