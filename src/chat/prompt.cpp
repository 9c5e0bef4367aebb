#include "chat/prompt.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <limits>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/trim.h"

namespace headrace::chat {
namespace {

constexpr std::string_view kChatMl =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

// A message's origin is its index. This one is for tools and template variables.
constexpr text::Origin kFromRequest = std::numeric_limits<text::Origin>::max();

std::string_view role_name(Role role) {
  constexpr std::array<std::string_view, 4> kNames{"system", "user", "assistant", "tool"};
  return kNames.at(static_cast<std::size_t>(role));
}

void append_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

// Qwen's templates take a user's message that is wrapped as a tool's result for one.
bool is_query(const Message& message) {
  const std::string_view content = trim(message.content);
  return message.role == Role::user &&
         !(content.starts_with("<tool_response>") && content.ends_with("</tool_response>"));
}

// Templates need an object, and clients send back calls that the model broke.
Json arguments_object(const std::string& arguments) {
  if (trim(arguments).empty()) return Json::object();
  try {
    Json parsed = parse_json(arguments, "arguments");
    if (parsed.is_object()) return parsed;
  } catch (const Error&) {
    // Shown to the model as text, below.
  }
  return {{"arguments", arguments}};
}

Json template_message(const Message& message) {
  Json json{{"role", role_name(message.role)}, {"content", message.content}};
  if (!message.reasoning.empty()) json["reasoning_content"] = message.reasoning;
  if (!message.tool_call_id.empty()) json["tool_call_id"] = message.tool_call_id;
  if (!message.name.empty()) json["name"] = message.name;
  for (const ToolCall& call : message.tool_calls) {
    json["tool_calls"].push_back(
        {{"id", call.id},
         {"type", "function"},
         {"function", {{"name", call.name}, {"arguments", arguments_object(call.arguments)}}}});
  }
  return json;
}

// Qwen3.8's template, the one that has levels, raises on any but these three.
std::string_view template_effort(std::string_view effort) {
  if (effort == "minimal" || effort == "low") return "low";
  return effort == "medium" ? "medium" : "xhigh";
}

text::Origin origin_of(std::string_view variable, std::optional<std::size_t> index) {
  if (variable == "messages" && index) return static_cast<text::Origin>(*index);
  return variable == "bos_token" || variable == "eos_token" ? text::kFromTemplate : kFromRequest;
}

std::vector<text::ProtectedRange> protected_ranges(const text::RenderedText& rendered,
                                                   const std::vector<Message>& messages) {
  std::vector<text::ProtectedRange> ranges;
  for (const text::Run& run : rendered.runs) {
    if (run.origin == text::kFromTemplate) continue;
    text::Protect protect = text::Protect::all_added;
    if (run.origin != kFromRequest) {
      const Role role = messages.at(run.origin).role;
      // A template may build a control token around the role's name.
      if (rendered.text.compare(run.begin, run.end - run.begin, role_name(role)) == 0) continue;
      // An earlier reply holds <think> and <tool_call> as the model wrote them.
      if (role == Role::assistant) protect = text::Protect::special;
    }
    ranges.push_back({.begin = run.begin, .end = run.end, .protect = protect});
  }
  return ranges;
}

ReplyStart reply_start(const text::RenderedText& rendered) {
  if (rendered.runs.empty() || rendered.runs.back().origin != text::kFromTemplate) {
    return ReplyStart::undecided;
  }
  const std::string_view tail =
      trim(std::string_view(rendered.text).substr(rendered.runs.back().begin));
  if (tail.ends_with(kThinkOpen)) return ReplyStart::reasoning;
  return tail.ends_with(kThinkClose) ? ReplyStart::content : ReplyStart::undecided;
}

}  // namespace

PromptBuilder::PromptBuilder(TemplateSpec spec, const text::Tokenizer& tokenizer)
    : spec_(std::move(spec)),
      tokenizer_(tokenizer),
      template_(spec_.source ? *spec_.source : kChatMl),
      renders_late_system_(renders_late_system()) {}

std::string PromptBuilder::render(const Conversation& conversation) const {
  return render(conversation, normalise(conversation.messages)).text;
}

Prompt PromptBuilder::build(const Conversation& conversation, std::size_t most_tokens) const {
  const std::vector<Message> messages = normalise(conversation.messages);
  const text::RenderedText rendered = render(conversation, messages);
  const std::vector<text::ProtectedRange> ranges = protected_ranges(rendered, messages);
  Prompt prompt{.tokens = tokenizer_.encode(
                    rendered.text, {.protected_ranges = ranges, .most_tokens = most_tokens}),
                .start = reply_start(rendered)};
  if (const auto end = tokenizer_.find("<|im_end|>")) prompt.stop_tokens.push_back(*end);
  if (prompt.tokens.empty()) fail("the chat template rendered nothing for this conversation");
  if (!spec_.source) {
    prompt.notices.push_back(
        {"no_chat_template", "The model has no chat template, so plain ChatML was used."});
  }
  if (!conversation.tools.empty()) {
    prompt.notices.push_back(
        {"tool_calls_not_parsed",
         "Tool calls are not parsed yet: they stay in the content, as the model wrote them."});
  }
  return prompt;
}

text::RenderedText PromptBuilder::render(const Conversation& conversation,
                                         const std::vector<Message>& messages) const {
  Json variables = conversation.variables ? *conversation.variables : Json::object();
  // emplace keeps a value that is there.
  if (const auto thinking = conversation.thinking ? conversation.thinking : spec_.thinking) {
    variables.emplace("enable_thinking", *thinking);
  }
  if (conversation.reasoning_effort) {
    variables.emplace("reasoning_effort", template_effort(*conversation.reasoning_effort));
  }
  variables.emplace("documents", nullptr);
  variables["bos_token"] = spec_.bos_token;
  variables["eos_token"] = spec_.eos_token;
  variables["add_generation_prompt"] = conversation.add_generation_prompt;
  variables["tools"] = Json();
  Json& list = variables["messages"] = Json::array();
  for (const Message& message : messages) list.push_back(template_message(message));

  try {
    return template_.render(variables, origin_of);
  } catch (const text::jinja::Raised& raised) {
    fail("the chat template refused the conversation: {}", raised.what());
  }
}

// Templates render a system message that is not the first, raise on it, or silently drop it.
bool PromptBuilder::renders_late_system() const {
  const std::string marker = "a late system message";
  try {
    const std::vector<Message> probe{{Role::user, "a question"}, {Role::system, marker}};
    return render({}, probe).text.find(marker) != std::string::npos;
  } catch (const Error&) {
    return false;
  }
}

// Nothing moves to the top, so that a longer conversation keeps the start of a shorter one's
// prompt.
std::vector<Message> PromptBuilder::normalise(const std::vector<Message>& messages) const {
  std::vector<Message> out;
  for (const Message& message : messages) {
    if (message.role != Role::system || out.empty()) {
      out.push_back(message);
    } else if (out.back().role == Role::system ||
               (out.back().role == Role::tool && !renders_late_system_)) {
      // After a tool's result, a new user turn would make the template forget the reasoning.
      append_paragraph(out.back().content, message.content);
    } else {
      out.push_back({renders_late_system_ ? Role::system : Role::user, message.content});
    }
  }
  if (std::none_of(out.begin(), out.end(), is_query)) {
    const bool has_system = !out.empty() && out.front().role == Role::system;
    out.insert(out.begin() + (has_system ? 1 : 0), {Role::user, ""});
  }
  return out;
}

}  // namespace headrace::chat
