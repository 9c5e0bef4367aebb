#include "cli/flags.h"

#include <memory>

#include "base/log.h"

namespace headrace::cli {

std::vector<std::string> split_commas(const std::string& text) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == ',') {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

void add_log_level(Flags& flags) {
  flags.choice<log::Level>("--log-level",
                           {{"trace", log::Level::trace},
                            {"debug", log::Level::debug},
                            {"info", log::Level::info},
                            {"warn", log::Level::warn},
                            {"error", log::Level::error}},
                           "The least that is logged; only trace shows prompts (default: info)",
                           log::set_level);
}

void add_common(Flags& flags, std::string& model) {
  const auto given_first = std::make_shared<bool>(false);
  flags.add("MODEL", "TEXT", "A folder, a .gguf file or ORG/NAME[:QUANT]",
            [&model, given_first](const auto&, const auto& value) {
              *given_first = true;
              model = value;
            });
  flags.add("-m,--model", "MODEL", "The model, if it is not given first",
            [&model, given_first](const auto&, const auto& value) {
              if (*given_first) fail("the model is given twice: first, and with --model");
              model = value;
            });
  flags.afterwards([&model] {
    if (model.empty()) fail("name a model: a folder, a .gguf file or ORG/NAME[:QUANT]");
  });
  add_log_level(flags);
}

void add_processor(Flags& flags, engine::Options& options) {
  flags.group("Hardware");
  flags.choice<bool>("--device", {{"auto", false}, {"cpu", false}, {"cuda", true}},
                     "Where the model runs (default: auto)", [](bool cuda) {
                       if (cuda) fail("--device cuda: this build has no CUDA backend");
                     });
  flags.automatic("-t,--threads", options.threads, engine::kMaxThreads,
                  "CPU threads (default: one for each core)");
  flags.text("--isa", "NAME", options.instruction_set,
             "avx512-vnni, avx512, avx2 or reference (default: the best that the CPU has)");
}

void add_hardware(Flags& flags, engine::Options& options, std::string_view usual_window) {
  add_processor(flags, options);
  flags.automatic("-c,--ctx-size", options.context, engine::kMaxContext,
                  fmt::format("The window in tokens (default: {})", usual_window));
  flags.integer("--ubatch-size", options.chunk, 1, engine::kMaxChunk,
                fmt::format("The most tokens in one step (default: {})", options.chunk));
}

void add_head_norms(Flags& flags,
                    const std::function<void(checkpoint::DraftHeadOptions::Norms)>& set) {
  using Norms = checkpoint::DraftHeadOptions::Norms;
  flags.choice<Norms>("--mtp-norms",
                      {{"auto", Norms::detect}, {"raw", Norms::raw}, {"shifted", Norms::shifted}},
                      "Whether the head's norms are stored as w or as 1 + w (default: auto)", set);
}

}  // namespace headrace::cli
