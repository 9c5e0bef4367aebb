#include "checkpoint/sampling_defaults.h"

#include <algorithm>

#include "base/log.h"

namespace headrace::checkpoint {

SamplingDefaults read_sampling_defaults(const Metadata& settings) {
  const auto read = [&](std::string_view key, double least, double most) -> std::optional<float> {
    const std::optional<double> value = settings.find<double>(key);
    if (!value) return std::nullopt;
    if (*value >= least && *value <= most) return static_cast<float>(*value);
    log::warn("{}: {} is {}, outside {} to {}, so it is ignored", settings.source(), key, *value,
              least, most);
    return std::nullopt;
  };
  const auto either = [&](std::string_view key, std::string_view gguf_key) {
    return settings.has(key) ? key : gguf_key;
  };

  SamplingDefaults defaults;
  defaults.temperature = read(either("temperature", "temp"), 0, 100);
  if (!settings.get("do_sample", true)) defaults.temperature = 0;
  if (const auto top_k = settings.find<int>("top_k")) defaults.top_k = std::max(*top_k, 0);
  defaults.top_p = read("top_p", 1e-9, 1);
  defaults.min_p = read("min_p", 0, 1);
  defaults.repetition_penalty = read(either("repetition_penalty", "penalty_repeat"), 0.01, 100);
  defaults.presence_penalty = read("presence_penalty", -2, 2);
  return defaults;
}

}  // namespace headrace::checkpoint
