#include <fmt/core.h>

#include "cli/commands.h"
#include "hub/hub.h"

namespace headrace::cli {

int run_pull(const PullOptions& options) {
  fmt::print("{}\n", hub::pull(options.model).string());
  return 0;
}

}  // namespace headrace::cli
