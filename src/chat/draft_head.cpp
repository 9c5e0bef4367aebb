#include "chat/draft_head.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <system_error>
#include <utility>

#include "base/log.h"
#include "base/shell.h"

namespace headrace::chat {
namespace {

struct Original {
  std::string_view release;
  std::string_view size;
  int hidden;
  int ffn;
  int experts;
};

// The number of layers is left out, because a head also fits a model that has lost some.
constexpr std::array<Original, 11> kOriginals{{
    {"Qwen3.5", "0.8B", 1024, 3584, 0},
    {"Qwen3.5", "2B", 2048, 6144, 0},
    {"Qwen3.5", "4B", 2560, 9216, 0},
    {"Qwen3.5", "9B", 4096, 12288, 0},
    {"Qwen3.5", "27B", 5120, 17408, 0},
    {"Qwen3.6", "27B", 5120, 17408, 0},
    {"Qwen3.8", "27B", 5120, 17408, 0},
    {"Qwen3.5", "35B-A3B", 2048, 512, 256},
    {"Qwen3.6", "35B-A3B", 2048, 512, 256},
    {"Qwen3.5", "122B-A10B", 3072, 1024, 256},
    {"Qwen3.5", "397B-A17B", 4096, 1024, 512},
}};

bool family_has_heads(const checkpoint::Architecture& architecture) {
  return architecture.family.starts_with("qwen3_5");
}

// People write Qwen3.6, qwen3_6 and Qwen-3.6.
std::string letters_and_digits(std::string_view text) {
  std::string kept;
  for (const unsigned char c : text) {
    if (std::isalnum(c) != 0) kept += static_cast<char>(std::tolower(c));
  }
  return kept;
}

// The command comes last, so that the rest of the line can be pasted.
std::string remedy(const std::string& model, const std::vector<std::string>& sources) {
  if (sources.size() == 1) {
    return fmt::format("To fetch a head, run: headrace pull {} --mtp-from {}", model, sources[0]);
  }
  std::string choices;
  for (const std::string& source : sources) choices += (choices.empty() ? "" : " or ") + source;
  return fmt::format(
      "To fetch the head of the original checkpoint{}, run: headrace pull {} --mtp-from ORG/NAME",
      choices.empty() ? "" : " (" + choices + ")", model);
}

}  // namespace

AttachedHead attach_draft_head(const std::filesystem::path& path,
                               checkpoint::Checkpoint& checkpoint,
                               const checkpoint::DraftHeadOptions& options, std::string_view given,
                               bool demanded) {
  checkpoint::DraftHead head = checkpoint::find_draft_head(path, checkpoint, options);
  checkpoint.tensors.draft_head = std::move(head.tensors);
  if (checkpoint.tensors.draft_head) return {std::move(head.description), std::nullopt};
  if (head.problem.empty() && !demanded) return {};

  if (head.problem.empty()) head.problem = fmt::format("{} has none", checkpoint.name);
  if (head.problem.ends_with('.')) head.problem.pop_back();
  std::string warning = fmt::format("not drafting with an MTP head: {}.", head.problem);
  std::string message = "Drafting with the MTP head is off: it is missing or unusable.";
  if (family_has_heads(checkpoint.architecture)) {
    std::error_code ignored;
    const bool is_path = std::filesystem::exists(given, ignored);
    if (!options.path.empty()) warning += " Mend --mtp, or leave it out.";
    warning += " " + head_remedy(path, checkpoint, given);
    message += " " + head_remedy(path, checkpoint, is_path ? "MODEL" : given);
  }
  log::warn("{}", warning);
  return {"", Notice{std::string(kDraftHeadUnusable), std::move(message)}};
}

std::string head_remedy(const std::filesystem::path& path, const checkpoint::Checkpoint& checkpoint,
                        std::string_view given) {
  if (!family_has_heads(checkpoint.architecture)) return {};
  return remedy(shell_word(given),
                head_sources(checkpoint.architecture, {checkpoint.name, path.string()}));
}

std::string describe_drafts(const engine::DraftOptions& drafts, const AttachedHead& head) {
  if (drafts.most == 0 || (!drafts.head && !drafts.copies)) return "drafting is off";
  const std::string depth = drafts.least == 0 ? fmt::format("up to {}", drafts.most)
                            : drafts.least == drafts.most
                                ? std::to_string(drafts.most)
                                : fmt::format("{} to {}", drafts.least, drafts.most);
  return fmt::format("drafting {} a round with {}{}{}", depth,
                     drafts.copies ? "copies from the context" : "",
                     drafts.copies && drafts.head ? " and " : "",
                     drafts.head ? fmt::format("the MTP head ({})", head.description) : "");
}

std::vector<std::string> head_sources(const checkpoint::Architecture& architecture,
                                      const std::vector<std::string>& names) {
  std::vector<Original> fitting;
  std::ranges::copy_if(kOriginals, std::back_inserter(fitting), [&](const Original& original) {
    return original.hidden == architecture.hidden && original.ffn == architecture.ffn &&
           original.experts == architecture.experts;
  });
  for (const std::string& name : names) {
    std::vector<Original> named = fitting;
    std::erase_if(named, [words = letters_and_digits(name)](const Original& original) {
      return words.find(letters_and_digits(original.release)) == std::string::npos;
    });
    if (named.size() == 1) fitting = std::move(named);
  }
  std::vector<std::string> sources;
  sources.reserve(fitting.size());
  for (const Original& original : fitting) {
    sources.push_back(fmt::format("Qwen/{}-{}", original.release, original.size));
  }
  return sources;
}

}  // namespace headrace::chat
