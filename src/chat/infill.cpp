#include "chat/infill.h"

#include <array>
#include <optional>
#include <string_view>

#include "base/error.h"

namespace headrace::chat {
namespace {

struct Marks {
  std::string_view prefix;
  std::string_view suffix;
  std::string_view middle;
  std::string_view pad;
  std::string_view project;
  std::string_view file;
};

// Qwen's, then StarCoder's, which other families borrow.
constexpr std::array<Marks, 2> kMarks{{
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>",
     "<|file_sep|>"},
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<fim_pad>", "<repo_name>", "<file_sep>"},
}};

std::optional<Token> find_mark(const text::Tokenizer& tokenizer, std::string_view spelling) {
  const std::optional<Token> token = tokenizer.find(spelling);
  return token && tokenizer.is_added(*token) ? token : std::nullopt;
}

const Marks& marks_of(const text::Tokenizer& tokenizer) {
  for (const Marks& marks : kMarks) {
    const auto known = [&](std::string_view mark) {
      return find_mark(tokenizer, mark).has_value();
    };
    if (known(marks.prefix) && known(marks.suffix) && known(marks.middle)) return marks;
  }
  fail("this model cannot fill in the middle: its tokenizer has no {} token", kMarks[0].prefix);
}

}  // namespace

Prompt infill_prompt(const text::Tokenizer& tokenizer, const Infill& infill,
                     std::size_t most_tokens) {
  const Marks& marks = marks_of(tokenizer);
  std::string text;
  std::vector<text::ProtectedRange> ranges;
  const auto add = [&](std::string_view mark, std::string_view words) {
    // A model without marks for a project's files gets them as plain paragraphs.
    text += find_mark(tokenizer, mark) ? mark : "\n\n";
    ranges.push_back({.begin = text.size(), .end = text.size() + words.size()});
    text += words;
  };
  if (!infill.files.empty()) {
    // No request names the project or the file at the cursor.
    add(marks.project, "project\n");
    for (const InfillFile& file : infill.files) {
      add(marks.file, (file.name.empty() ? "snippet" : file.name) + "\n" + file.text);
    }
    add(marks.file, "current\n");
  }
  add(marks.prefix, infill.prefix);
  add(marks.suffix, infill.suffix);
  add(marks.middle, "");

  Prompt prompt{tokenizer.encode(
      text, {.add_special = true, .protected_ranges = ranges, .most_tokens = most_tokens})};
  for (const std::string_view end :
       {marks.prefix, marks.suffix, marks.middle, marks.pad, marks.project, marks.file,
        std::string_view("<|endoftext|>")}) {
    if (const auto token = find_mark(tokenizer, end)) prompt.stop_tokens.push_back(*token);
  }
  return prompt;
}

}  // namespace headrace::chat
