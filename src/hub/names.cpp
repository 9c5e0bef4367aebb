#include "hub/names.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "base/error.h"
#include "hub/ascii.h"

namespace headrace::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxNameBytes = 96;
constexpr std::size_t kCommitDigits = 40;

// The hub's rule. It forbids "--" because the cache spells a slash that way.
bool is_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes &&
         std::ranges::all_of(name, is_name_character) && trim(name, ".-") == name &&
         name.find("--") == name.npos && name.find("..") == name.npos;
}

}  // namespace

std::optional<ModelName> parse_model_name(std::string_view text) {
  // As Ollama and a browser spell it.
  for (const std::string_view start : {"https://huggingface.co/", "huggingface.co/", "hf.co/"}) {
    if (text.starts_with(start) && std::ranges::count(text, '/') > 1)
      text.remove_prefix(start.size());
  }
  const std::size_t colon = text.find(':');
  const std::string_view repository = text.substr(0, colon);
  const std::string_view quant = colon == text.npos ? "" : text.substr(colon + 1);
  const std::size_t slash = repository.find('/');
  if (slash == text.npos || !is_name(repository.substr(0, slash)) ||
      !is_name(repository.substr(slash + 1)) || (colon != text.npos && quant.empty())) {
    return std::nullopt;
  }
  return ModelName{std::string(repository), std::string(quant == "latest" ? "" : quant)};
}

std::optional<ModelName> parse_unless_path(std::string_view text, std::string_view paths) {
  std::error_code error;
  if (fs::exists(text, error)) return std::nullopt;
  std::optional<ModelName> name = parse_model_name(text);
  if (!name && error) fail("{}: cannot open: {}", text, error.message());
  if (!name) fail("{}: no such file or folder; expected {} or ORG/NAME[:QUANT]", text, paths);
  return name;
}

bool looks_like_path(const ModelName& name) {
  const fs::path path = name.repository;
  const std::string extension = upper_case(path.extension().string());
  std::error_code ignored;
  return name.quant.empty() && (extension == ".GGUF" || extension == ".SAFETENSORS" ||
                                fs::is_directory(path.parent_path(), ignored));
}

bool is_contained(std::string_view path) {
  if (path.find('\0') != path.npos) return false;
  while (true) {
    const std::size_t slash = path.find('/');
    const std::string_view part = path.substr(0, slash);
    if (part.empty() || part == "." || part == "..") return false;
    if (slash == path.npos) return true;
    path.remove_prefix(slash + 1);
  }
}

bool is_commit(std::string_view text) { return is_hex(text, kCommitDigits); }

bool is_etag(std::string_view text) { return is_hex(text, 40) || is_hex(text, 64); }

}  // namespace headrace::hub
