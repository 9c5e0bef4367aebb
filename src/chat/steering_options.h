#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace headrace::chat {

inline constexpr std::size_t kMaxBudgetMessageBytes = 4096;

// How a turn is brought to an answer. A request's setting wins over a flag's.
struct SteeringOptions {
  std::optional<bool> answer_guard;    // On unless set.
  std::optional<bool> loop_breaker;    // On unless set.
  std::optional<int> thinking_budget;  // In tokens. 0 closes the thought at once; -1 is none.
  std::optional<std::string> budget_message;  // The last words of a thought that is over budget.
};

}  // namespace headrace::chat
