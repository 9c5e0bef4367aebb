// Multiple-choice questions in MMLU's form.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace headrace::cli {

inline constexpr int kMaxChoices = 26;

struct Question {
  std::string place;  // For messages: its file and line.
  std::string subject;
  std::string text;
  std::vector<std::string> choices;
  int answer = 0;

  // In the words of MMLU's authors, so that scores compare with published ones.
  std::string prompt() const;
};

// From a CSV, TSV, JSONL or JSON file, or a folder of them. Throws an Error that names the line.
std::vector<Question> read_questions(const std::filesystem::path& path);

}  // namespace headrace::cli
