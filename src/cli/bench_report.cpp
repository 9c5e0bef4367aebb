#include "cli/bench_report.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <cstdio>
#include <numeric>

namespace headrace::cli {
namespace {

double mean(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double deviation(const std::vector<double>& values) {
  const double middle = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - middle) * (value - middle);
  return values.size() < 2 ? 0 : std::sqrt(squares / static_cast<double>(values.size() - 1));
}

std::string name_of(const BenchResult& result) {
  std::string name = result.prompt > 0 ? fmt::format("pp{}", result.prompt)
                                       : fmt::format("tg{}", result.generated);
  if (result.streams > 1) name += fmt::format(" x{}", result.streams);
  if (result.depth > 0) name += fmt::format(" @ d{}", result.depth);
  if (result.rounds) name += fmt::format(", FORCED {:.0f}% right", 100 * result.rounds->acceptance);
  return name;
}

std::string remark_on(const BenchResult& result) {
  if (result.limit > 0) {
    return fmt::format("{:.0f}% of memory's limit, {:.1f}",
                       100 * mean(result.speeds) / result.limit, result.limit);
  }
  if (!result.rounds) return "";
  const RoundCosts& round = *result.rounds;
  return fmt::format("{:.1f} drafts a round: verifying {:.2f} plain steps, drafting {:.2f}",
                     round.drafts_verified, round.verifying_seconds / round.plain_seconds,
                     round.drafting_seconds / round.plain_seconds);
}

void add_rounds(const RoundCosts& round, Json& entry) {
  entry["forced_acceptance"] = round.acceptance;
  entry["n_draft"] = round.drafts ? Json(*round.drafts) : Json();
  entry["drafts_per_round"] = round.drafts_verified;
  entry["tokens_per_round"] = round.tokens;
  entry["plain_step_ms"] = 1000 * round.plain_seconds;
  entry["verify_ms"] = 1000 * round.verifying_seconds;
  entry["draft_ms"] = 1000 * round.drafting_seconds;
}

Json to_json(const BenchResult& result, Json entry) {
  entry["n_prompt"] = result.prompt;
  entry["n_gen"] = result.generated;
  entry["n_depth"] = result.depth;
  entry["n_parallel"] = result.streams;
  entry["avg_ts"] = mean(result.speeds);
  entry["stddev_ts"] = deviation(result.speeds);
  entry["samples_ts"] = result.speeds;
  entry["limit_ts"] = result.limit > 0 ? Json(result.limit) : Json();
  entry["share_of_limit"] = result.limit > 0 ? Json(mean(result.speeds) / result.limit) : Json();
  if (result.rounds) add_rounds(*result.rounds, entry);
  return entry;
}

}  // namespace

void print_table_head() {
  fmt::print("| {:<28} | {:>20} | {:<30} |\n| {:-<28} | {:->20} | {:-<30} |\n", "test", "t/s", "",
             "", ":", "");
}

void print_table_row(const BenchResult& result) {
  fmt::print("| {:<28} | {:>10.2f} ± {:<7.2f} | {:<30} |\n", name_of(result), mean(result.speeds),
             deviation(result.speeds), remark_on(result));
  std::fflush(stdout);
}

void print_json(const std::vector<BenchResult>& results, const Json& setting) {
  Json entries = Json::array();
  for (const BenchResult& result : results) entries.push_back(to_json(result, setting));
  fmt::print("{}\n", entries.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace headrace::cli
