#pragma once

#include <string>
#include <vector>

#include "backend/kv_type.h"
#include "cli/eval_questions.h"
#include "engine/evaluation.h"

namespace headrace::cli {

struct EvalResult {
  std::string model;
  std::string against;  // Empty if there is no reference.
  backend::KvTypes kv;
  int window = 0;
  std::size_t windows = 0;
  std::vector<engine::TokenScore> scores;
  std::vector<Question> questions;
  std::vector<int> picks;  // For each question.
  std::vector<int> reference_picks;
};

void print_report(const EvalResult& result, bool as_json);

}  // namespace headrace::cli
