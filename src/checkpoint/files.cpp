#include "checkpoint/files.h"

#include <algorithm>
#include <system_error>

#include "base/error.h"
#include "checkpoint/finding.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;

std::string_view identify(std::string_view start) {
  if (start.empty()) return "an empty file";
  if (start.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer; run `git lfs pull` to fetch the weights";
  }
  if (start.starts_with("GGUF")) return "a GGUF file";
  if (start.starts_with("PK\3\4")) return "a zip archive or PyTorch checkpoint";
  if (start.starts_with("lmgg") || start.starts_with("tjgg")) return "a GGML file, its forerunner";
  if (start.starts_with("<!") || start.starts_with("<html")) return "a web page";
  if (start.size() > 9 && start.substr(7, 3) == std::string_view("\0{\"", 3)) {
    return "a safetensors file; give the folder that holds it and its config.json";
  }
  return "something else";
}

}  // namespace

bool is_present(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

bool stays_inside(const fs::path& name) {
  const fs::path relative = name.lexically_normal();
  // The system would read a name only up to a NUL.
  return !relative.empty() && !relative.is_absolute() && *relative.begin() != ".." &&
         name.native().find('\0') == std::string::npos;
}

std::vector<fs::path> list_files(const fs::path& folder, std::string_view extension) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name.ends_with(extension) && !name.starts_with('.')) files.push_back(entry->path());
  }
  if (error) fail("{}: cannot list the folder: {}", folder.string(), error.message());
  std::ranges::sort(files);
  return files;
}

void require_shards(const std::vector<fs::path>& shards) {
  constexpr std::size_t kMaxNamed = 4;
  std::vector<fs::path> missing = shards;
  std::erase_if(missing, [](const fs::path& shard) {
    std::error_code error;
    return fs::exists(shard, error) || error;
  });
  if (missing.empty()) return;
  std::string others;
  for (std::size_t i = 1; i < missing.size() && i <= kMaxNamed; ++i) {
    others +=
        (i == 1 ? "; so is " : ", ") + (i < kMaxNamed ? missing[i].filename().string() : "...");
  }
  throw Refusal(
      Fault::missing_shard,
      fmt::format("{}: cannot open: the shard is missing{} (found {} of {})",
                  missing.front().string(), others, shards.size() - missing.size(), shards.size()));
}

void refuse_foreign(const File& file, std::string_view expected) {
  std::string start(std::min<std::uint64_t>(file.size(), 32), '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  fail("{}: expected {}, found {}", file.path().string(), expected, identify(start));
}

bool is_ollama_blob(const fs::path& path) {
  constexpr std::string_view kStart = "sha256-";
  const std::string name = path.filename();
  return name.starts_with(kStart) && name.size() == kStart.size() + 64 &&
         name.find_first_not_of("0123456789abcdef", kStart.size()) == std::string::npos;
}

std::string display_name(const fs::path& path) {
  std::error_code error;
  fs::path whole = fs::absolute(path, error).lexically_normal();
  if (!whole.has_filename()) whole = whole.parent_path();

  // In the hub cache, a model's folder is models--ORG--NAME/snapshots/COMMIT.
  constexpr std::string_view kHubPrefix = "models--";
  std::string repository = whole.parent_path().parent_path().filename().string();
  if (whole.parent_path().filename() != "snapshots" || !repository.starts_with(kHubPrefix)) {
    return whole.filename().string();
  }
  repository.erase(0, kHubPrefix.size());
  const std::size_t separator = repository.find("--");
  return separator == std::string::npos ? repository : repository.replace(separator, 2, "/");
}

}  // namespace headrace::checkpoint
