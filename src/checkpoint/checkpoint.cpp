#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <system_error>

#include "base/error.h"
#include "checkpoint/files.h"
#include "checkpoint/formats.h"
#include "checkpoint/gguf.h"
#include "checkpoint/head_files.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;

// By the names that converters give to towers, draft heads, calibration data and later parts.
bool accompanies_a_model(const fs::path& path) {
  const std::optional<PartName> part = parse_part_name(path);
  return is_named_as_accessory(path) || path.filename().string().starts_with("mtp-") ||
         (part && part->number > 1);
}

// Leaves out draft heads under any name. Two models are one too many, so it reads no further.
std::vector<fs::path> without_heads(const std::vector<fs::path>& ggufs) {
  std::vector<fs::path> models;
  for (const fs::path& path : ggufs) {
    if (models.size() >= 2 || !is_head_file(path)) models.push_back(path);
  }
  return models.empty() ? ggufs : models;
}

fs::path find_gguf_in(const fs::path& folder) {
  const std::vector<fs::path> safetensors = list_files(folder, ".safetensors");
  const bool indexed = is_present(folder / "model.safetensors.index.json");
  std::vector<fs::path> ggufs = list_files(folder, ".gguf");
  if (ggufs.empty() && (indexed || !safetensors.empty())) return {};
  // A GGUF model may have a draft head beside it, and the config.json that came with that.
  if (is_present(folder / "config.json") &&
      (safetensors.empty() ? indexed : !std::ranges::all_of(safetensors, is_head_file))) {
    return {};
  }
  if (ggufs.empty()) {
    const bool pytorch = !list_files(folder, ".bin").empty() || !list_files(folder, ".pth").empty();
    fail("{}: expected .safetensors or .gguf files, found {}", folder.string(),
         pytorch ? "PyTorch weights (.bin or .pth), which are not supported" : "none");
  }

  // If all are companions, opening one says best what is wrong.
  if (std::ranges::all_of(ggufs, accompanies_a_model)) return ggufs.front();
  std::erase_if(ggufs, accompanies_a_model);
  if (ggufs.size() > 1) ggufs = without_heads(ggufs);
  if (ggufs.size() > 1) {
    fail("{}: expected one GGUF model, found {}, among them {} and {}; give the path of one",
         folder.string(), ggufs.size(), ggufs[0].filename().string(), ggufs[1].filename().string());
  }
  return ggufs.front();
}

// Afterwards, no text can become a token that the embedding has no row for.
void fit_tokens_to_rows(Checkpoint& checkpoint) {
  const int rows = checkpoint.architecture.vocabulary;
  const auto outside = [rows](Token id) { return id < 0 || id >= rows; };
  text::TokenizerSpec& tokenizer = checkpoint.tokenizer;
  if (std::ssize(tokenizer.tokens) > rows || std::ranges::any_of(tokenizer.prefix, outside) ||
      std::ranges::any_of(tokenizer.suffix, outside)) {
    fail("{}: the tokenizer has {} tokens; expected no id past the embedding's {} rows",
         tokenizer.source, tokenizer.tokens.size(), rows);
  }
  // Fine-tunes add a padding token and forget to grow the embedding.
  const auto dropped = std::erase_if(
      tokenizer.added_tokens, [&](const text::AddedToken& token) { return outside(token.id); });
  if (dropped > 0) {
    checkpoint.warnings.push_back(
        {Fault::token_without_row, Severity::warning,
         fmt::format(
             "{}: {} added tokens lie past the embedding's {} rows, and are read as plain text",
             tokenizer.source, dropped, rows)});
  }

  std::vector<Token>& stops = checkpoint.stop_tokens;
  std::erase_if(stops, outside);
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
}

}  // namespace

void add_usual_stops(Checkpoint& checkpoint) {
  constexpr auto kSpellings = std::to_array<std::string_view>(
      {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"});
  for (const text::AddedToken& token : checkpoint.tokenizer.added_tokens) {
    if (token.special && std::ranges::count(kSpellings, token.spelling) > 0) {
      checkpoint.stop_tokens.push_back(token.id);
    }
  }
}

fs::path find_gguf(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error) ? find_gguf_in(path) : path;
}

Checkpoint open_quietly(const fs::path& path) {
  const fs::path gguf = find_gguf(path);
  Checkpoint checkpoint = gguf.empty() ? open_hf(path) : open_gguf(gguf);
  fit_tokens_to_rows(checkpoint);
  return checkpoint;
}

Checkpoint open_checkpoint(const fs::path& path) {
  Checkpoint checkpoint = open_quietly(path);
  enforce(checkpoint.warnings);
  return checkpoint;
}

}  // namespace headrace::checkpoint
