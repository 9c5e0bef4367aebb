// Gives a checkpoint its draft head, or tells the user why not and how to get one.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/prompt.h"
#include "checkpoint/draft_head.h"
#include "engine/options.h"

namespace headrace::chat {

inline constexpr std::string_view kDraftHeadUnusable = "draft_head_unusable";

struct AttachedHead {
  std::string description;       // Empty if there is no head.
  std::optional<Notice> notice;  // For replies that would have used one. It holds no path.
};

// Finds the head and moves it into checkpoint.tensors. Warns once if it has a problem, or if there
// is none and one was `demanded`. `given` is the model as the user typed it, and `path` what that
// resolved to.
AttachedHead attach_draft_head(const std::filesystem::path& path,
                               checkpoint::Checkpoint& checkpoint,
                               const checkpoint::DraftHeadOptions& options, std::string_view given,
                               bool demanded = false);

// How to fetch a head for the model. Empty if its family has none.
std::string head_remedy(const std::filesystem::path& path, const checkpoint::Checkpoint& checkpoint,
                        std::string_view given);

// One line for the log. `drafts` are those in force.
std::string describe_drafts(const engine::DraftOptions& drafts, const AttachedHead& head);

// The published checkpoints whose head fits. Several share some shapes: then the first of `names`
// that mentions just one of their releases decides.
std::vector<std::string> head_sources(const checkpoint::Architecture& architecture,
                                      const std::vector<std::string>& names);

}  // namespace headrace::chat
