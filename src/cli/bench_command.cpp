#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "base/json.h"
#include "base/log.h"
#include "base/system.h"
#include "checkpoint/checkpoint.h"
#include "cli/commands.h"
#include "engine/benchmark.h"
#include "hub/hub.h"

namespace headrace::cli {
namespace {

constexpr int kMaxRepetitions = 10000;

struct Result {
  int prompt = 0;
  int generated = 0;
  int depth = 0;
  std::vector<double> speeds;  // Tokens a second.
  double limit = 0;  // The speed that memory allows; 0 for a prompt, which it doesn't bound.

  double mean() const {
    return std::accumulate(speeds.begin(), speeds.end(), 0.0) / static_cast<double>(speeds.size());
  }

  double deviation() const {
    double squares = 0;
    for (const double speed : speeds) squares += (speed - mean()) * (speed - mean());
    return speeds.size() < 2 ? 0 : std::sqrt(squares / static_cast<double>(speeds.size() - 1));
  }
};

int largest(std::string_view flag, const std::vector<int>& counts) {
  int most = 0;
  for (const int count : counts)
    most = std::max(most, in_range(flag, count, 0, engine::kMaxContext));
  return most;
}

engine::Options engine_options(const BenchOptions& options) {
  in_range("-r", options.repetitions, 1, kMaxRepetitions);
  const int longest =
      std::max(largest("-p", options.prompt_tokens), largest("-n", options.generated_tokens));
  if (longest == 0) fail("there is nothing to measure: -p and -n are both 0");
  engine::Options chosen = options.engine;
  chosen.parallel = 1;
  chosen.context = largest("-d", options.depths) + longest;
  return chosen;
}

Result measure(engine::Benchmark& benchmark, Result result, int repetitions) {
  const auto run = [&](int generated) {
    return result.prompt > 0 ? benchmark.read_prompt(result.prompt) : benchmark.generate(generated);
  };
  run(1);  // Warms up, as llama-bench does.
  for (int i = 0; i < repetitions; ++i) {
    result.speeds.push_back((result.prompt + result.generated) / run(result.generated));
  }
  return result;
}

void print_row(const Result& result) {
  std::string test = result.prompt > 0 ? fmt::format("pp{}", result.prompt)
                                       : fmt::format("tg{}", result.generated);
  if (result.depth > 0) test += fmt::format(" @ d{}", result.depth);
  const std::string share =
      result.limit > 0
          ? fmt::format("{:.0f}% of {:.1f}", 100 * result.mean() / result.limit, result.limit)
          : "";
  fmt::print("| {:<18} | {:>10.2f} ± {:<7.2f} | {:>18} |\n", test, result.mean(),
             result.deviation(), share);
  std::fflush(stdout);
}

Json to_json(const Result& result, Json entry) {
  entry["n_prompt"] = result.prompt;
  entry["n_gen"] = result.generated;
  entry["n_depth"] = result.depth;
  entry["avg_ts"] = result.mean();
  entry["stddev_ts"] = result.deviation();
  entry["samples_ts"] = result.speeds;
  entry["limit_ts"] = result.limit > 0 ? Json(result.limit) : Json();
  entry["share_of_limit"] = result.limit > 0 ? Json(result.mean() / result.limit) : Json();
  return entry;
}

}  // namespace

int run_bench(const BenchOptions& options) {
  const engine::Options chosen = engine_options(options);
  const std::filesystem::path path = hub::resolve_model(options.model);
  const checkpoint::Checkpoint checkpoint = checkpoint::open_checkpoint(path);
  engine::LoadedModel model(checkpoint.architecture, checkpoint.tensors, chosen);
  const engine::Description& about = model.description();
  const double bandwidth = model.backend().measure_bandwidth();
  log::info("{} ({}) on {}, {}; memory reads at {:.1f} GB/s", checkpoint.name, checkpoint.formats,
            cpu_model_name(), about.backend, bandwidth / 1e9);

  const Json setting{
      {"cpu_info", cpu_model_name()},        {"backends", about.backend},
      {"model_filename", path.string()},     {"model_size", model.decoder().weights().stored_bytes},
      {"n_threads", about.threads},          {"n_ubatch", chosen.chunk},
      {"bytes_per_token", about.step_bytes}, {"bandwidth_bytes_per_second", bandwidth}};
  const bool table = options.output == BenchOptions::Output::markdown;
  if (table) {
    fmt::print("| {:<18} | {:>20} | {:>18} |\n| {:-<18} | {:->20} | {:->18} |\n", "test", "t/s",
               "memory's limit", "", ":", ":");
  }
  Json entries = Json::array();
  engine::Benchmark benchmark(model);
  const auto report = [&](const Result& test) {
    if (test.prompt + test.generated == 0) return;
    const Result result = measure(benchmark, test, options.repetitions);
    if (table) print_row(result);
    entries.push_back(to_json(result, setting));
  };
  for (const int depth : options.depths) {
    benchmark.fill(depth);
    for (const int tokens : options.prompt_tokens) report({tokens, 0, depth, {}, 0});
    for (const int tokens : options.generated_tokens) {
      const std::uint64_t bytes =
          about.step_bytes + about.kv_bytes_per_token * (depth + tokens / 2);
      report({0, tokens, depth, {}, bandwidth / static_cast<double>(bytes)});
    }
  }
  if (!table) fmt::print("{}\n", entries.dump(2, ' ', false, Json::error_handler_t::replace));
  return 0;
}

}  // namespace headrace::cli
