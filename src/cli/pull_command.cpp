#include <fmt/core.h>

#include <string>

#include "base/log.h"
#include "base/memory.h"
#include "base/shell.h"
#include "cli/commands.h"
#include "hub/hub.h"

namespace headrace::cli {

int run_pull(const PullOptions& options) {
  if (options.mtp_from.empty()) {
    fmt::print("{}\n", hub::pull(options.model).string());
    return 0;
  }
  const hub::PulledHead head = hub::pull_with_draft_head(options.model, options.mtp_from);
  log::info("the draft head of {} ({}) {} {}", options.mtp_from,
            format_bytes(std::filesystem::file_size(head.file)),
            head.written ? "was written to" : "is already in", head.file.string());
  const std::string serve = "headrace serve " + shell_word(options.model);
  if (head.found) {
    log::info("`{}` now finds it", serve);
  } else {
    log::warn(
        "{}; to draft with this one, run `{} --mtp {}`",
        head.in_cache
            ? "the model's folder is read-only or is Ollama's, so the head is kept in the cache"
            : "the model has another draft head, which comes first",
        serve, shell_word(head.file.string()));
  }
  fmt::print("{}\n{}\n", head.model.string(), head.file.string());
  return 0;
}

}  // namespace headrace::cli
