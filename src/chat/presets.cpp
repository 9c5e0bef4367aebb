#include "chat/presets.h"

#include <cstddef>
#include <string>
#include <string_view>

#include "base/error.h"

namespace headrace::chat {
namespace {

SamplingOptions preset(float temperature, float top_p, float presence_penalty) {
  SamplingOptions options;
  options.temperature = temperature;
  options.top_k = 20;
  options.top_p = top_p;
  options.min_p = 0;
  options.presence_penalty = presence_penalty;
  options.repetition_penalty = 1;
  return options;
}

// The dense 27B has the same shape in every generation. Only from 3.6 on does its template know
// `preserve_thinking`, but community templates bring that to 3.5 too, so the name decides first.
bool is_later_27b(const checkpoint::Checkpoint& checkpoint) {
  constexpr int kHidden = 5120;
  if (checkpoint.architecture.experts > 0 || checkpoint.architecture.hidden != kHidden)
    return false;
  const auto named = [&](std::string_view version) {
    return checkpoint.name.find(version) != std::string::npos;
  };
  if (named("3.6") || named("3.8")) return true;
  return !named("3.5") && checkpoint.chat_template &&
         checkpoint.chat_template->find("preserve_thinking") != std::string::npos;
}

// From the model cards.
std::map<Preset, SamplingOptions> presets_of(const checkpoint::Checkpoint& checkpoint) {
  const std::string& family = checkpoint.architecture.family;
  if (family == "qwen3") {
    return {{Preset::thinking, preset(0.6F, 0.95F, 0)},
            {Preset::coding, preset(0.6F, 0.95F, 0)},
            {Preset::instruct, preset(0.7F, 0.8F, 0)}};
  }
  if (!family.starts_with("qwen3_5")) return {};
  return {{Preset::thinking, preset(1, 0.95F, is_later_27b(checkpoint) ? 0 : 1.5F)},
          {Preset::coding, preset(0.6F, 0.95F, 0)},
          {Preset::instruct, preset(0.7F, 0.8F, 1.5F)},
          {Preset::reasoning, preset(1, 0.95F, 1.5F)}};
}

SamplingOptions recommended(const checkpoint::SamplingDefaults& defaults) {
  SamplingOptions options;
  options.temperature = defaults.temperature;
  options.top_k = defaults.top_k;
  options.top_p = defaults.top_p;
  options.min_p = defaults.min_p;
  options.repetition_penalty = defaults.repetition_penalty;
  options.presence_penalty = defaults.presence_penalty;
  return options;
}

// Qwen's checkpoints state these three settings of a thinking preset; many GGUFs state none.
bool restates(const SamplingOptions& checkpoint, const SamplingOptions& preset) {
  const SamplingOptions filled = overlay(checkpoint, preset);
  return filled.temperature == preset.temperature && filled.top_k == preset.top_k &&
         filled.top_p == preset.top_p;
}

}  // namespace

SamplingDefaults::SamplingDefaults(const checkpoint::Checkpoint& checkpoint,
                                   const SamplingOptions& flags)
    : presets_(presets_of(checkpoint)),
      flags_(flags),
      checkpoint_(recommended(checkpoint.sampling)) {
  named(flags.preset);
  for (const Preset name : {Preset::coding, Preset::thinking}) {
    if (presets_.contains(name) && restates(checkpoint_, presets_.at(name))) for_thinking_ = name;
  }
}

SamplingOptions SamplingDefaults::resolve(const SamplingOptions& request,
                                          const Prompt& prompt) const {
  SamplingOptions asked = overlay(overlay(request, named(request.preset)), flags_);
  if (!request.preset) asked = overlay(asked, named(flags_.preset));
  const SamplingOptions plain = overlay(asked, checkpoint_);

  // A penalty that nobody asked for must not bend a greedy reply.
  const bool greedy = plain.temperature == 0.0F || plain.top_k == 1;
  if (asked.preset.value_or(Preset::automatic) != Preset::automatic || !prompt.is_chat ||
      !for_thinking_ || greedy) {
    return plain;
  }
  SamplingOptions own = checkpoint_;
  own.temperature.reset();
  own.top_k.reset();
  own.top_p.reset();
  const Preset mode = prompt.start == ReplyStart::content ? Preset::instruct : *for_thinking_;
  return overlay(overlay(asked, own), presets_.at(mode));
}

SamplingOptions SamplingDefaults::named(std::optional<Preset> preset) const {
  if (!preset || preset == Preset::automatic || preset == Preset::none) return {};
  const auto found = presets_.find(*preset);
  if (found != presets_.end()) return found->second;
  fail("this model has no preset '{}'; {}", kPresetNames.at(static_cast<std::size_t>(*preset)),
       presets_.empty() ? "presets are for Qwen3 and later" : "it came with Qwen3.5");
}

}  // namespace headrace::chat
