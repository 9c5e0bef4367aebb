#pragma once

#include <string>

#include "cli/flags.h"
#include "engine/options.h"

namespace headrace::cli {

struct EvalOptions {
  std::string model;
  std::string against;
  std::string text_file;
  std::string questions_file;
  int most_windows = -1;  // Below 1: all.
  int most_questions = -1;
  bool json = false;
  engine::Options engine;  // Its context is the size of a window.
};

Flags eval_flags(EvalOptions& options);
int run_eval(const EvalOptions& options);

}  // namespace headrace::cli
