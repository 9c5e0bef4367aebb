// Hands a conversation to a chat template, in the shapes that transformers uses.
#pragma once

#include <limits>
#include <string>
#include <string_view>

#include "chat/conversation.h"
#include "chat/history.h"
#include "text/jinja/template.h"

namespace headrace::chat {

struct TemplateSpec;

// The origin of tools and template variables.
inline constexpr text::Origin kFromRequest = std::numeric_limits<text::Origin>::max();

std::string_view role_name(Role role);

// The tool as Qwen's templates list it: one line of JSON.
std::string tool_line(const Tool& tool);

// A tool that takes no arguments.
Tool plain_tool(std::string name);

// Takes the messages from `history`, and all else from `conversation`.
text::RenderedText apply_template(const text::jinja::Template& chat_template,
                                  const TemplateSpec& spec, const Conversation& conversation,
                                  const History& history);

}  // namespace headrace::chat
