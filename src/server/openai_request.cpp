#include "server/openai_request.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <limits>
#include <memory>
#include <string_view>
#include <utility>

namespace headrace::server {
namespace {

using Long = std::numeric_limits<std::int64_t>;

constexpr chat::Range kBiasRange{-1e9, 1e9};
constexpr std::size_t kAlwaysCountedTokens = std::size_t{1} << 18;

// Fields of other servers that would change the result, each with the value that would not.
const Json& unsupported_fields() {
  static const Json fields = parse_json(R"({
    "n": 1, "n_cmpl": 1, "best_of": 1, "use_beam_search": false, "suffix": "",
    "grammar": "", "json_schema": null, "structured_outputs": {}, "guided_json": null,
    "guided_regex": "", "guided_choice": [], "guided_grammar": "",
    "thinking_budget": -1, "thinking_budget_tokens": -1, "thinking_token_budget": -1,
    "reasoning_budget": -1, "answer_guard": false,
    "functions": [], "audio": null, "modalities": ["text"], "lora": [],
    "chat_template": "", "continue_final_message": false, "truncate_prompt_tokens": null,
    "typical_p": 1, "mirostat": 0, "dry_multiplier": 0, "dynatemp_range": 0,
    "bad_words": [], "allowed_token_ids": null, "include_stop_str_in_output": false,
    "prompt_logprobs": null, "n_probs": 0, "include_reasoning": true
  })",
                                        "the table of unsupported fields");
  return fields;
}

void refuse_unsupported(const Field& body) {
  for (const auto& entry : unsupported_fields().items()) {
    const Field field = body[entry.key()];
    if (field && field.json() != entry.value()) field.unsupported();
  }
  // Clients switch this off with 0 as well as with -1.
  const Field sigma = body["top_n_sigma"];
  if (sigma && !(sigma.json().is_number() && sigma.json() <= 0)) sigma.unsupported();
  const Field format = body["response_format"];
  if (format && format.json() != Json::object() && format["type"].required().string() != "text") {
    format["type"].unsupported();
  }
  const Field choice = body["tool_choice"];
  if (choice && choice.json() != "auto" && choice.json() != "none") choice.unsupported();
  const Field thinking = body["thinking"];
  if (thinking && !thinking.json().is_boolean() && thinking["budget_tokens"]) {
    thinking["budget_tokens"].unsupported();
  }
}

chat::Role read_role(const Field& field) {
  const std::string role = *field.required().string();
  if (role == "system" || role == "developer") return chat::Role::system;
  if (role == "user") return chat::Role::user;
  if (role == "assistant") return chat::Role::assistant;
  if (role == "tool" || role == "function") return chat::Role::tool;
  field.expected("system, developer, user, assistant or tool");
}

std::string read_content(const Field& content) {
  if (!content || content.is_string()) return content.string().value_or("");
  if (!content.is_list()) content.expected("a string or a list of parts");
  std::string text;
  for (const Field& part : content.list(kMaxMessages)) {
    const std::string type = *part["type"].required().string();
    if (type != "text" && type != "input_text" && type != "output_text" && type != "refusal") {
      part["type"].unsupported();
    }
    text += *part.first_of({"text", "refusal"}).required().string();
  }
  return text;
}

chat::ToolCall read_tool_call(const Field& call) {
  const Field function = call["function"].required();
  const Field arguments = function["arguments"];
  return {.id = call["id"].string().value_or(""),
          .name = *function["name"].required().string(),
          .arguments = arguments && arguments.json().is_object() ? serialise(arguments.json())
                                                                 : arguments.string().value_or("")};
}

chat::Message read_message(const Field& field) {
  chat::Message message{
      .role = read_role(field["role"]),
      .content = read_content(field["content"]),
      .reasoning = field.first_of({"reasoning_content", "reasoning"}).string().value_or(""),
      .tool_call_id = field["tool_call_id"].string().value_or(""),
      .name = field["name"].string().value_or("")};
  for (const Field& call : field["tool_calls"].list(kMaxMessages)) {
    message.tool_calls.push_back(read_tool_call(call));
  }
  return message;
}

std::shared_ptr<const Json> read_tools(const Field& body) {
  const std::vector<Field> tools = body["tools"].list(kMaxTools);
  for (const Field& tool : tools) {
    if (tool["type"].string().value_or("function") != "function") tool["type"].unsupported();
    tool["function"].required()["name"].required().string();
    tool["function"]["parameters"].object();
  }
  const Field choice = body["tool_choice"];
  if (tools.empty() || (choice && choice.json() == "none")) return nullptr;
  return std::make_shared<const Json>(body["tools"].json());
}

std::shared_ptr<const Json> read_variables(const Field& field) {
  if (!field.object()) return nullptr;
  // The string "false" would switch thinking on.
  field["enable_thinking"].boolean();
  field["preserve_thinking"].boolean();
  auto variables = std::make_shared<Json>(Json::object());
  auto& members = variables->get_ref<Json::object_t&>();
  members.reserve(field.json().size());
  for (const auto& member : field.json().items()) {
    if (!member.value().is_null()) members.emplace_back(member.key(), member.value());
  }
  return variables;
}

std::optional<bool> read_thinking(const Field& body) {
  const Field field = body.first_of({"enable_thinking", "thinking"});
  if (field && field.json().is_object()) return field["type"].required().string() != "disabled";
  return field.boolean();
}

// Some clients say "no limit" with their language's largest integer.
std::optional<int> read_max_tokens(const Field& body) {
  const std::optional<std::int64_t> limit =
      body.first_of({"max_completion_tokens", "max_tokens", "n_predict"})
          .long_integer(-1, Long::max());
  if (!limit) return std::nullopt;
  return static_cast<int>(std::min<std::int64_t>(*limit, std::numeric_limits<int>::max()));
}

chat::SamplingOptions read_sampling(const Field& body) {
  return {.temperature = body["temperature"].number(chat::kTemperatureRange),
          .top_k = body["top_k"].integer(std::numeric_limits<int>::min()),
          .top_p = body["top_p"].number(chat::kProbabilityRange),
          .min_p = body["min_p"].number(chat::kProbabilityRange),
          .xtc_probability = body["xtc_probability"].number(chat::kProbabilityRange),
          .xtc_threshold = body["xtc_threshold"].number(chat::kProbabilityRange),
          .presence_penalty = body["presence_penalty"].number(chat::kAdditivePenaltyRange),
          .frequency_penalty = body["frequency_penalty"].number(chat::kAdditivePenaltyRange),
          .repetition_penalty = body.first_of({"repetition_penalty", "repeat_penalty"})
                                    .number(chat::kRepetitionPenaltyRange),
          .penalty_window = body["repeat_last_n"].integer(-1),
          .seed = body["seed"].long_integer(Long::min(), Long::max()),
          .max_tokens = read_max_tokens(body)};
}

// llama-server bans a token with false.
float read_bias(const Field& field) {
  if (field.required().json() == false) return -std::numeric_limits<float>::infinity();
  return *field.number(kBiasRange);
}

// OpenAI's {"id": bias}, or llama-server's [[id or text, bias]].
std::vector<backend::LogitBias> read_logit_bias(const Field& field, const chat::Model& model) {
  const int vocabulary = model.description().vocabulary;
  std::vector<backend::LogitBias> biases;
  const auto add = [&](Token token, const Field& bias) {
    if (token < 0 || token >= vocabulary) bias.refuse("is not for " + token_id_range(vocabulary));
    if (std::cmp_equal(biases.size(), vocabulary)) {
      field.refuse("has more entries than the vocabulary");
    }
    biases.push_back({token, read_bias(bias)});
  };
  if (!field.is_list()) {
    for (const auto& [key, bias] : field.members(vocabulary)) {
      Token token = -1;
      const char* end = key.data() + key.size();
      add(std::from_chars(key.data(), end, token).ptr == end ? token : -1, bias);
    }
    return biases;
  }
  for (const Field& entry : field.list(vocabulary)) {
    const std::vector<Field> pair = entry.list(2);
    if (pair.size() != 2) entry.expected("a token and its bias");
    if (pair[0].is_string()) {
      for (const Token token : model.tokenizer().encode(*pair[0].string())) add(token, pair[1]);
    } else {
      add(*pair[0].required().integer(0, vocabulary - 1), pair[1]);
    }
  }
  return biases;
}

std::vector<std::string> read_stop_strings(const Field& field) {
  if (field && !field.is_string() && !field.is_list()) field.expected("a string or a list of them");
  std::vector<std::string> stops;
  for (const Field& stop :
       field.is_string() ? std::vector{field} : field.list(chat::kMaxStopStrings)) {
    stops.push_back(*stop.required().string());
    if (stops.back().size() > chat::kMaxStopBytes) {
      stop.expected(fmt::format("at most {} bytes long", chat::kMaxStopBytes));
    }
  }
  return stops;
}

// vLLM serves higher numbers later, and OpenAI's flex tier may wait. Servers differ too much on
// other values to refuse any.
bool is_background(const Field& body) {
  const Field priority = body["priority"];
  if (priority) {
    return priority.json() == "background" || (priority.json().is_number() && priority.json() > 0);
  }
  const Field tier = body["service_tier"];
  return tier && tier.json() == "flex";
}

chat::ReplyOptions read_options(Endpoint endpoint, const Field& body, const chat::Model& model) {
  chat::ReplyOptions options;
  options.sampling = read_sampling(body);
  options.logit_bias = read_logit_bias(body["logit_bias"], model);
  options.stop_strings = read_stop_strings(body["stop"]);
  options.stop_tokens =
      body["stop_token_ids"].tokens(model.description().vocabulary, kMaxStopTokens);
  const int limit = options.sampling.max_tokens.value_or(-1);
  options.min_tokens = body["min_tokens"]
                           .integer(0, limit < 0 ? std::numeric_limits<int>::max() : limit)
                           .value_or(0);
  options.ignore_eos = body["ignore_eos"].boolean().value_or(false);
  options.skip_special_tokens = body["skip_special_tokens"].boolean().value_or(true);
  options.echo = body["echo"].boolean().value_or(false);
  options.draft = body["draft"].boolean().value_or(true);
  options.background = is_background(body);

  const Field logprobs = body["logprobs"];
  if (endpoint == Endpoint::completions) {
    if (logprobs && logprobs.json() != false) {
      options.top_logprobs = logprobs.integer(0, backend::kMaxTopLogprobs);
    }
    return options;
  }
  if (options.echo) body["echo"].unsupported();
  const int top = body["top_logprobs"].integer(0, backend::kMaxTopLogprobs).value_or(0);
  if (logprobs.boolean().value_or(false)) {
    options.top_logprobs = top;
  } else if (top > 0) {
    body["top_logprobs"].refuse("needs 'logprobs' to be true");
  }
  return options;
}

// A client that is a little past the window needs the exact count, to know how much to drop.
std::size_t most_counted_tokens(const chat::Model& model) {
  return std::max(kAlwaysCountedTokens, 2 * static_cast<std::size_t>(model.description().context));
}

std::vector<chat::Prompt> read_prompts(const Field& body, const chat::Model& model) {
  const Field field = body["prompt"].required();
  const text::EncodeOptions encoding{
      .add_special = body["add_special_tokens"].boolean().value_or(true),
      .most_tokens = most_counted_tokens(model)};
  const bool several = field.is_list() && !field.json().empty() && !field.json()[0].is_number();
  // A list is queued whole, so one that could never fit is a 400, and not a 503 to retry.
  const std::size_t most = std::min<std::size_t>(kMaxPrompts, model.capacity());
  std::vector<chat::Prompt> prompts;
  std::size_t total = 0;
  for (const Field& prompt : several ? field.list(most) : std::vector{field}) {
    if (!prompt.is_string() && !prompt.is_list()) {
      prompt.expected("a string or a list of token ids");
    }
    std::vector<Token> tokens =
        prompt.is_string()
            ? model.tokenizer().encode(*prompt.string(), encoding)
            : prompt.tokens(model.description().vocabulary, std::numeric_limits<int>::max());
    if (tokens.empty()) prompt.refuse("is empty");
    total += tokens.size();
    if (!prompts.empty() && total > kMaxListedTokens) {
      field.refuse(fmt::format("holds more than {} tokens in all", kMaxListedTokens));
    }
    prompts.push_back({std::move(tokens)});
  }
  return prompts;
}

ReplyShape read_shape(Endpoint endpoint, const Field& body, const std::string& model_name) {
  ReplyShape shape{
      .endpoint = endpoint,
      .model = body["model"].string().value_or(model_name),
      .stream = body["stream"].boolean().value_or(false),
      .include_usage = body["stream_options"]["include_usage"].boolean().value_or(false),
      .token_ids = body["return_token_ids"].boolean().value_or(false),
      .raw_text = body["return_raw"].boolean().value_or(false),
      .tokens_as_ids = body["return_tokens_as_token_ids"].boolean().value_or(false)};
  // It is repeated in every chunk.
  if (shape.model.size() > kMaxModelNameBytes) {
    body["model"].expected(fmt::format("at most {} bytes long", kMaxModelNameBytes));
  }
  return shape;
}

}  // namespace

chat::Conversation read_conversation(const Field& body) {
  chat::Conversation conversation;
  for (const Field& message : body["messages"].required().list(kMaxMessages)) {
    conversation.messages.push_back(read_message(message));
  }
  if (conversation.messages.empty()) body["messages"].refuse("is empty");
  conversation.tools = read_tools(body);
  conversation.variables = read_variables(body["chat_template_kwargs"]);
  conversation.thinking = read_thinking(body);
  if (const std::optional<std::string> effort = body["reasoning_effort"].string()) {
    if (!conversation.thinking) conversation.thinking = effort != "none";
    if (effort != "none") conversation.reasoning_effort = effort;
  }
  conversation.add_generation_prompt = body["add_generation_prompt"].boolean().value_or(true);
  return conversation;
}

OpenAiRequest read_openai_request(Endpoint endpoint, const Field& body, const chat::Model& model,
                                  const std::string& model_name) {
  refuse_unsupported(body);
  OpenAiRequest request{.prompts = {},
                        .options = read_options(endpoint, body, model),
                        .shape = read_shape(endpoint, body, model_name)};
  if (endpoint == Endpoint::chat) {
    request.prompts.push_back(
        model.prompts().build(read_conversation(body), most_counted_tokens(model)));
  } else {
    request.prompts = read_prompts(body, model);
  }
  return request;
}

}  // namespace headrace::server
