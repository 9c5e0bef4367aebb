#include "cli/eval_report.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <span>

#include "base/json.h"

namespace headrace::cli {
namespace {

using engine::TokenScore;

struct Estimate {
  double mean = 0;
  double error = 0;  // The standard error of the mean.
};

Estimate estimate(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {mean, count > 1 ? std::sqrt(squares / (count - 1) / count) : 0};
}

template <class Item, class Field>
std::vector<double> column(const std::vector<Item>& items, Field field) {
  std::vector<double> values;
  values.reserve(items.size());
  for (const Item& item : items) values.push_back(std::invoke(field, item));
  return values;
}

Estimate perplexity(std::span<const double> logprobs) {
  const Estimate logprob = estimate(logprobs);
  return {std::exp(-logprob.mean), std::exp(-logprob.mean) * logprob.error};
}

Estimate agreement(const std::vector<int>& picks, std::span<const double> others) {
  std::vector<double> same(picks.size());
  std::ranges::transform(picks, others, same.begin(), std::equal_to());
  return estimate(same);
}

// Each figure goes into both forms, so that they cannot drift apart.
class Report {
 public:
  Json json;
  std::string table;

  void line(std::string_view label, std::string_view text) {
    table += fmt::format("{:<22}{}\n", label, text);
  }

  void number(const std::string& key, std::string_view label, Estimate value, int digits) {
    add(key, value);
    line(label, fmt::format("{:.{}f} ± {:.{}f}", value.mean, digits, value.error, digits));
  }

  void share(const std::string& key, std::string_view label, Estimate value) {
    add(key, value);
    line(label, fmt::format("{:.2f}% ± {:.2f}", 100 * value.mean, 100 * value.error));
  }

 private:
  void add(const std::string& key, Estimate value) {
    json[key] = value.mean;
    json[key + "_error"] = value.error;
  }
};

void add_text(const EvalResult& result, Report& report) {
  const std::vector<TokenScore>& scores = result.scores;
  report.json.update(
      {{"tokens", scores.size()}, {"windows", result.windows}, {"n_ctx", result.window}});
  report.line("text", fmt::format("{} tokens scored, in {} window{} of up to {}", scores.size(),
                                  result.windows, result.windows == 1 ? "" : "s", result.window));
  report.number("perplexity", "perplexity", perplexity(column(scores, &TokenScore::logprob)), 4);
  if (result.against.empty()) return;

  report.number("reference_perplexity", "  of the reference",
                perplexity(column(scores, &TokenScore::reference_logprob)), 4);
  std::vector<double> divergences = column(scores, &TokenScore::divergence);
  report.number("kl_divergence", "KL divergence", estimate(divergences), 6);
  std::ranges::sort(divergences);
  const double median = divergences[divergences.size() / 2];
  const double high = divergences[divergences.size() * 99 / 100];
  report.json.update({{"kl_median", median}, {"kl_p99", high}, {"kl_max", divergences.back()}});
  report.line("  median, 99%, most",
              fmt::format("{:.6f}, {:.6f}, {:.6f}", median, high, divergences.back()));
  report.share("top1_agreement", "top-1 agreement",
               estimate(column(scores, &TokenScore::same_top)));
}

void add_questions(const EvalResult& result, Report& report) {
  const std::vector<double> answers = column(result.questions, &Question::answer);
  std::map<std::string, std::vector<double>> by_subject;
  std::string letters;
  int correct = 0;
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const bool right = result.picks[i] == result.questions[i].answer;
    correct += right ? 1 : 0;
    by_subject[result.questions[i].subject].push_back(right ? 1 : 0);
    letters += static_cast<char>('A' + result.picks[i]);
  }
  report.json.update({{"questions", answers.size()}, {"correct", correct}, {"picks", letters}});
  report.line("questions", fmt::format("{} right of {}", correct, answers.size()));
  report.share("accuracy", "accuracy", agreement(result.picks, answers));
  if (!result.against.empty()) {
    report.share("reference_accuracy", "  of the reference",
                 agreement(result.reference_picks, answers));
    report.share("answer_agreement", "same answers",
                 agreement(result.picks, column(result.reference_picks, std::identity())));
  }
  by_subject.erase("");
  for (const auto& [subject, marks] : by_subject) {
    report.json["subjects"][subject] = {{"questions", marks.size()},
                                        {"accuracy", estimate(marks).mean}};
  }
}

}  // namespace

void print_report(const EvalResult& result, bool as_json) {
  const std::string_view keys = backend::name_of(result.kv.keys);
  const std::string_view values = backend::name_of(result.kv.values);
  Report report;
  report.json = {{"model", result.model}, {"type_k", keys}, {"type_v", values}};
  report.line("model", fmt::format("{} (keys {}, values {})", result.model, keys, values));
  if (!result.against.empty()) {
    report.json["against"] = result.against;
    report.line("reference", result.against);
  }
  if (!result.scores.empty()) add_text(result, report);
  if (!result.questions.empty()) add_questions(result, report);
  if (!as_json) {
    fmt::print("{}", report.table);
    return;
  }
  fmt::print("{}\n", report.json.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace headrace::cli
