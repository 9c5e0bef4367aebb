// The command line. No other file includes CLI11.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <exception>
#include <functional>
#include <iterator>
#include <limits>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "cli/cache_command.h"
#include "cli/cache_flags.h"
#include "cli/commands.h"
#include "cli/convert_command.h"
#include "cli/draft_flags.h"
#include "cli/eval_command.h"
#include "cli/flags.h"
#include "cli/inspect_command.h"
#include "cli/kv_flags.h"
#include "cli/prefill_flags.h"
#include "text/utf8.h"

namespace headrace::cli {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kMaxTimeoutSeconds = 86400;
constexpr int kMaxRepetitions = 10000;
constexpr chat::Range kRopeScaleRange{1, 1024};
constexpr std::string_view kNameACommand =
    "name a command: serve, chat, cache, pull, inspect, bench, eval or convert; see headrace "
    "--help";

// llama.cpp's short names of several letters, which CLI11 would read as runs of one-letter flags.
constexpr std::array<std::pair<std::string_view, std::string_view>, 12> kShortNames{{
    {"-cram", "--cache-ram"},
    {"-ctk", "--cache-type-k"},
    {"-ctv", "--cache-type-v"},
    {"-hf", "--model"},
    {"-np", "--parallel"},
    {"-npl", "--streams"},
    {"-md", "--model-draft"},
    {"-hfd", "--hf-repo-draft"},
    {"-ub", "--ubatch-size"},
    {"-to", "--timeout"},
    {"-rea", "--reasoning"},
    {"-sys", "--system"},
}};

// `options` are the ones that load the model.
template <class Options>
void add_drafts(Flags& flags, Options& options, std::string& mtp) {
  const auto given = std::make_shared<DraftFlags>();
  flags.group("Drafts (none of these changes a reply)");
  flags.add(
      "--spec-type", "auto|none|mtp|ngram",
      "Draft with the MTP head, or by copying from the context (default: auto, which is both)",
      [given](const auto&, const auto& value) { given->add_types(split_commas(value)); });
  flags.integer("--spec-draft-n-max,--draft-max,--draft-n,--draft", given->most, 0,
                engine::kMaxDrafts,
                fmt::format("The most drafts in a round; 0 is none (default: {})",
                            options.engine.drafts.most));
  flags.integer("--spec-draft-n-min,--draft-min,--draft-n-min", given->least, 0, engine::kMaxDrafts,
                "Verify this many drafts even if they do not pay (default: 0)");
  flags.name("--mtp,--spec-draft-model,--model-draft,--spec-draft-hf,--hf-repo-draft",
             "PATH|ORG/NAME", given->mtp, "The MTP head (default: the one in or beside the model)");
  add_head_norms(flags, [given](auto norms) { given->norms = norms; });
  flags.afterwards([given, &options, &mtp] {
    const DraftSettings settings = settle(*given);
    options.engine.drafts = settings.drafts;
    options.draft_head = settings.head;
    options.head_demanded = settings.head_demanded;
    mtp = settings.mtp;
  });
}

void add_sampling(Flags& flags, chat::SamplingOptions& options) {
  using Long = std::numeric_limits<std::int64_t>;
  flags.group("Sampling (a request beats a flag, and a flag beats the checkpoint)");
  std::vector<std::pair<std::string, std::optional<chat::Preset>>> presets;
  presets.reserve(chat::kPresetNames.size());
  for (const auto name : chat::kPresetNames) presets.emplace_back(name, chat::find_preset(name));
  flags.choice<std::optional<chat::Preset>>(
      "--preset", presets, "Qwen's advised settings (default: auto, which follows thinking)",
      [&options](std::optional<chat::Preset> preset) { options.preset = preset; });
  flags.integer("-n,--predict,--n-predict", options.max_tokens, -1, kMaxInt,
                "The most tokens in a reply; -1 for as many as fit");
  flags.real("--temp,--temperature", options.temperature, chat::kTemperatureRange, "0 is greedy");
  flags.integer("--top-k", options.top_k, -1, kMaxInt, "Keep the N likeliest tokens; 0 is off");
  flags.real("--top-p", options.top_p, chat::kProbabilityRange,
             "Keep the likeliest tokens that add up to X; 1 is off");
  flags.real("--min-p", options.min_p, chat::kProbabilityRange,
             "Drop tokens below X times the likeliest; 0 is off");
  flags.real("--xtc-probability", options.xtc_probability, chat::kProbabilityRange,
             "How often to exclude the top choices; 0 is off");
  flags.real("--xtc-threshold", options.xtc_threshold, chat::kProbabilityRange,
             "The probability that makes a top choice");
  flags.real("--presence-penalty", options.presence_penalty, chat::kAdditivePenaltyRange,
             "Taken once from each token of the reply; 0 is off");
  flags.real("--frequency-penalty", options.frequency_penalty, chat::kAdditivePenaltyRange,
             "Taken for each time that a token is in the reply; 0 is off");
  flags.real("--repeat-penalty,--repetition-penalty", options.repetition_penalty,
             chat::kRepetitionPenaltyRange, "Scales tokens of the prompt and the reply; 1 is off");
  flags.integer("--repeat-last-n", options.penalty_window, -1, kMaxInt,
                "Penalties see this many last tokens; -1 for all");
  flags.integer("-s,--seed", options.seed, Long::min(), Long::max(),
                "-1 for a random one each time");
}

void add_thinking(Flags& flags, chat::ModelOptions& options) {
  chat::SteeringOptions& steering = options.steering;
  flags.group("Thinking (a request beats a flag)");
  flags.choice<std::optional<bool>>(
      "--reasoning", {{"on", true}, {"off", false}, {"auto", std::nullopt}},
      "Whether to think before answering; auto leaves it to the template",
      [&options](std::optional<bool> thinking) { options.thinking = thinking; });
  flags.integer("--reasoning-budget", steering.thinking_budget, -1, kMaxInt,
                "The most tokens in a thought; 0 ends it at once (default: -1, no limit)");
  flags.add("--reasoning-budget-message", "TEXT", "The last words of a thought that is cut short",
            [&steering](const auto& flag, const auto& words) {
              if (words.size() > chat::kMaxBudgetMessageBytes) {
                fail("{} may have at most {} bytes", flag, chat::kMaxBudgetMessageBytes);
              }
              steering.budget_message = text::repair_utf8(words);
            });
  flags.on_or_off("--answer-guard", steering.answer_guard,
                  "Make a turn go on that would end with no answer (default: on)");
  flags.on_or_off("--loop-breaker", steering.loop_breaker,
                  "Close a thought that repeats itself (default: on)");
}

void add_loading(Flags& flags, chat::ModelOptions& options, std::string& mtp) {
  using Scaling = checkpoint::Rope::Scaling;
  add_hardware(flags, options.engine);
  flags.automatic("--parallel", options.engine.parallel, engine::kMaxParallel,
                  fmt::format("Requests that run at once (default: {})", options.engine.parallel));
  add_kv_types(flags, options.engine.kv);
  add_drafts(flags, options, mtp);
  add_spec_prefill(flags, options.spec_prefill);
  add_thinking(flags, options);
  flags.group("Model");
  flags.text("--chat-template-file", "FILE", options.template_file,
             "A Jinja template to use instead of the model's");
  flags.add("--chat-template-kwargs,--default-chat-template-kwargs", "JSON",
            "An object of variables for the template", [&options](const auto&, const auto& text) {
              options.template_variables = chat::parse_template_variables(text);
            });
  flags.choice<Scaling>(
      "--rope-scaling",
      {{"yarn", Scaling::yarn}, {"linear", Scaling::linear}, {"none", Scaling::none}},
      "How to stretch positions (default: as the model says)",
      [&options](Scaling scaling) { options.rope.scaling = scaling; });
  flags.real("--rope-scale", options.rope.factor, kRopeScaleRange,
             "How many times longer the window becomes");
  flags.integer("--yarn-orig-ctx", options.rope.original_context, 1, kMaxInt,
                "The window that the model was trained on");
  add_sampling(flags, options.sampling);
}

void add_access(Flags& flags, server::AccessOptions& options) {
  flags.group("Access");
  flags.words("--api-key", "KEY", options.keys, "Keys, one of which a request must carry")
      .variable = "HEADRACE_API_KEY";
  const auto files = std::make_shared<std::vector<std::string>>();
  flags.add("--api-key-file", "FILE", "More keys, one on a line",
            [files](const auto& flag, const auto& path) {
              if (path.empty()) fail("{} may not be empty", flag);
              files->push_back(path);
            });
  flags.afterwards([files, &options] {
    for (const std::string& path : *files) {
      std::ranges::move(server::read_key_file(path), std::back_inserter(options.keys));
    }
  });
  flags.words("--allowed-origins", "ORIGIN", options.origins,
              "Web sites whose pages may call the server, besides those on this machine");
  flags.words("--allowed-hosts", "NAME", options.hosts,
              "Public names by which a server with no key may be called");
}

std::string help_of(const Flags::Flag& flag) {
  const std::vector<std::string> spellings = split_commas(flag.names);
  std::string also;
  for (const auto& [short_name, long_name] : kShortNames) {
    if (std::ranges::find(spellings, long_name) == spellings.end()) continue;
    also += fmt::format("{}{}", also.empty() ? "" : ", ", short_name);
  }
  return also.empty() ? flag.help : fmt::format("{} (also {})", flag.help, also);
}

void declare(CLI::App& command, const Flags::Flag& flag) {
  const std::size_t start = flag.names.find("--");
  const bool positional = start == std::string::npos;
  const std::string name =
      positional ? flag.names : flag.names.substr(start, flag.names.find(',', start) - start);
  const auto set_each = [name, set = flag.set](const CLI::results_t& values) {
    for (const std::string& value : values) set(name, value);
    return true;
  };
  CLI::Option* option =
      flag.type.empty() ? command.add_flag_callback(
                              flag.names, [=] { set_each({""}); }, help_of(flag))
                        : command.add_option(flag.names, CLI::callback_t(set_each), help_of(flag));
  option->type_name(flag.type)->group(flag.group)->envname(flag.variable);
  if (!positional) option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

// Makes the subcommand call `run` once the command line is parsed.
template <class Options>
void on_parsed(CLI::App& app, const Flags& flags, const Options& options,
               int (*run)(const Options&), int& status) {
  CLI::App& command = *app.add_subcommand(flags.command(), flags.description());
  for (const Flags::Flag& flag : flags.declared()) declare(command, flag);
  command.callback([flags, &options, run, &status] {
    flags.finish();
    status = run(options);
  });
}

Flags serve_flags(ServeOptions& options) {
  Flags flags("serve", "Serve a model through the OpenAI and Anthropic APIs");
  add_common(flags, options.model);
  flags.group("Listener");
  flags.text("--host", "ADDRESS", options.host,
             fmt::format("0.0.0.0 is every interface (default: {})", options.host));
  flags.integer("--port", options.port, 0, 65535,
                fmt::format("0 picks a free one (default: {})", options.port));
  flags.words("-a,--alias", "NAME", options.aliases, "The model's names in the API");
  flags.integer("--timeout", options.timeout_seconds, 1, kMaxTimeoutSeconds,
                fmt::format("Seconds to wait for a silent client, or for a drain (default: {})",
                            options.timeout_seconds));
  flags.integer("--max-queue", options.loading.engine.queue, 0, engine::kMaxQueue,
                fmt::format("Requests that may wait; the next gets a 503 (default: {})",
                            options.loading.engine.queue));
  add_access(flags, options.access);
  add_cache(flags, options.loading, DiskTier::by_default);
  add_loading(flags, options.loading, options.mtp);
  return flags;
}

Flags chat_flags(ChatOptions& options) {
  Flags flags("chat", "Chat in the terminal, or answer once");
  add_common(flags, options.model);
  flags.text("-p,--prompt", "TEXT", options.prompt, "Answer this and exit");
  flags.text("--system,--system-prompt", "TEXT", options.system, "The system message");
  options.loading.engine.parallel = 1;
  add_cache(flags, options.loading, DiskTier::if_asked);
  add_loading(flags, options.loading, options.mtp);
  return flags;
}

Flags pull_flags(PullOptions& options) {
  Flags flags("pull", "Download a model into the Hugging Face cache");
  add_common(flags, options.model);
  flags.name("--mtp-from", "ORG/NAME", options.mtp_from,
             "Fetch just the MTP head of this checkpoint, for MODEL to draft with");
  return flags;
}

Flags inspect_and_loading_flags(InspectOptions& options) {
  Flags flags = inspect_flags(options);
  add_loading(flags, options.loading, options.mtp);
  add_cache(flags, options.loading, DiskTier::by_default);
  return flags;
}

Flags bench_flags(BenchOptions& options) {
  using Output = BenchOptions::Output;
  Flags flags("bench", "Measure prefill and decode, as llama-bench does");
  add_common(flags, options.model);
  flags.counts("-p,--n-prompt", options.prompt_tokens, 0, kMaxInt,
               "Tokens to prefill (default: 512)");
  flags.counts("-n,--n-gen", options.generated_tokens, 0, kMaxInt,
               "Tokens to decode (default: 128)");
  flags.counts("-d,--n-depth", options.depths, 0, kMaxInt,
               "Tokens already in the window (default: 0)");
  flags.toggle("--copy-depth", options.copy_depth,
               "Reach the depth at once, by copying its first 256 tokens' keys and values");
  flags.counts("--parallel,--streams", options.streams, -1, engine::kMaxParallel,
               "Streams that decode together (default: 1)");
  flags.afterwards([&options] {
    for (int& count : options.streams) count = std::max(count, 1);
  });
  flags.counts("--draft-depths", options.draft_depths, 0, engine::kMaxDrafts,
               "Time a round with this many drafts");
  flags.real("--force-acceptance", options.forced_acceptance, chat::kProbabilityRange,
             "For random weights: decode with drafts that are forced to be right this often");
  flags.integer("-r,--repetitions", options.repetitions, 1, kMaxRepetitions,
                "Runs of each test (default: 5)");
  flags.choice<Output>("-o,--output", {{"md", Output::markdown}, {"json", Output::json}},
                       "The report's format (default: md)",
                       [&options](Output output) { options.output = output; });
  add_hardware(flags, options.engine);
  add_kv_types(flags, options.engine.kv);
  add_drafts(flags, options, options.mtp);
  return flags;
}

// A word that starts with a dash, and the value that is attached to it.
struct GivenFlag {
  std::string name;
  std::optional<std::string> value = {};
};

GivenFlag split_flag(const std::string& word) {
  if (const std::size_t equals = word.find('='); equals != word.npos) {
    return {word.substr(0, equals), word.substr(equals + 1)};
  }
  // -t4 has a value, but llama-server's -ctk is not -c with the value "tk".
  if (word.size() > 2 && word[1] != '-' && std::isalpha(word[2] & 0x7f) == 0) {
    return {word.substr(0, 2), word.substr(2)};
  }
  return {word};
}

std::string usual_spelling(std::string name) {
  for (const auto& [short_name, long_name] : kShortNames) {
    if (name == short_name) return std::string(long_name);
  }
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

const CLI::App& find_command(const CLI::App& app, const std::string& name) {
  const auto found =
      app.get_subcommands([&](const CLI::App* one) { return one->check_name(name); });
  if (found.empty()) fail("unknown command '{}'; {}", name, kNameACommand);
  return *found.front();
}

// Respells flags as CLI11 knows them, and leaves their values alone. It refuses an unknown one at
// once, because nothing tells whether the next word is its value.
std::vector<std::string> respell(const CLI::App& app, std::span<char*> given) {
  std::vector<std::string> arguments;
  const CLI::App* command = &app;
  bool is_value = false;
  bool flags_ended = false;
  for (const std::string word : given) {
    if (std::exchange(is_value, false) || flags_ended) {
      arguments.push_back(word);
    } else if (word == "--" || !word.starts_with('-')) {
      if (command == &app) command = &find_command(app, word);
      flags_ended = word == "--";
      arguments.push_back(word);
    } else {
      const GivenFlag flag = split_flag(word);
      arguments.push_back(usual_spelling(flag.name));
      const CLI::Option* option = command->get_option_no_throw(arguments.back());
      if (option == nullptr) {
        fail("unknown flag {}; see headrace {}--help", flag.name,
             command == &app ? "" : command->get_name() + " ");
      }
      const bool takes_value = option->get_items_expected_max() > 0;
      if (flag.value && !takes_value) fail("{} takes no value", flag.name);
      // As a word of its own, or CLI11 would take the next word in place of an empty one.
      if (flag.value) arguments.push_back(*flag.value);
      is_value = !flag.value && takes_value;
    }
  }
  std::reverse(arguments.begin(), arguments.end());  // CLI11 takes them from the back.
  return arguments;
}

int run(std::span<char*> given) {
  CLI::App app("An inference server for Qwen3.5 and 3.6 models", "headrace");
  app.set_version_flag("--version", "headrace " HEADRACE_VERSION);
  app.require_subcommand(0, 1);

  int status = 0;
  ServeOptions serve;
  ChatOptions chat;
  PullOptions pull;
  InspectOptions inspect;
  BenchOptions bench;
  CacheCommandOptions cache;
  EvalOptions eval;
  ConvertOptions convert;
  on_parsed(app, serve_flags(serve), serve, run_serve, status);
  on_parsed(app, chat_flags(chat), chat, run_chat, status);
  on_parsed(app, pull_flags(pull), pull, run_pull, status);
  on_parsed(app, inspect_and_loading_flags(inspect), inspect, run_inspect, status);
  on_parsed(app, bench_flags(bench), bench, run_bench, status);
  on_parsed(app, cache_command_flags(cache), cache, run_cache, status);
  on_parsed(app, eval_flags(eval), eval, run_eval, status);
  on_parsed(app, convert_flags(convert), convert, run_convert, status);

  try {
    app.parse(respell(app, given));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    fail("{}; see headrace --help", error.what());
  }
  if (app.get_subcommands().empty()) fail("{}", kNameACommand);
  return status;
}

}  // namespace
}  // namespace headrace::cli

int main(int argc, char** argv) {
  try {
    return headrace::cli::run(std::span(argv, argc).subspan(argc > 0 ? 1 : 0));
  } catch (const std::bad_alloc&) {
    headrace::log::error("out of memory");
  } catch (const std::exception& error) {
    headrace::log::error("{}", error.what());
  }
  return 1;
}
