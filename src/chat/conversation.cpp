#include "chat/conversation.h"

#include <algorithm>

namespace headrace::chat {
namespace {

constexpr std::string_view kBillingHeader = "x-anthropic-billing-header:";

}  // namespace

std::string without_billing_header(std::string_view text) {
  std::string kept;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    if (!line.starts_with(kBillingHeader)) kept += line;
    text.remove_prefix(line.size());
  }
  return kept;
}

void append_text(Message& message, std::string_view part) {
  if (message.role != Role::system) {
    message.content += part;
    return;
  }
  // The header is a part with no line end, so it would take the next part's first line with it.
  message.content += without_billing_header(part);
  // A message that held nothing else is left out later, which an empty one is not.
  if (message.content.empty() && !part.empty()) message.content.append(kBillingHeader).append("\n");
}

}  // namespace headrace::chat
