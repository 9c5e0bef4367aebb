// What bench prints: a table as each test ends, or JSON after the last.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace headrace::cli {

// Means over a test's rounds.
struct RoundCosts {
  double acceptance = 1;      // It is forced.
  std::optional<int> drafts;  // In each round, unless the controller chose.
  double drafts_verified = 0;
  double tokens = 0;  // For each stream.
  double plain_seconds = 0;
  double verifying_seconds = 0;
  double drafting_seconds = 0;
};

struct BenchResult {
  int prompt = 0;
  int generated = 0;
  int depth = 0;
  int streams = 1;
  std::vector<double> speeds = {};  // Tokens a second, of all streams together.
  double limit = 0;                 // The speed that memory allows, where that is known.
  std::optional<RoundCosts> rounds = {};
};

void print_table_head();
void print_table_row(const BenchResult& result);

// Each entry repeats `setting`, as llama-bench's do.
void print_json(const std::vector<BenchResult>& results, const Json& setting);

}  // namespace headrace::cli
