#include "hub/stores.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/file.h"
#include "base/folders.h"
#include "base/log.h"
#include "checkpoint/metadata.h"
#include "hub/ascii.h"
#include "hub/names.h"
#include "hub/selection.h"

namespace headrace::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRegistry = "registry.ollama.ai";
constexpr std::string_view kLayerType = "application/vnd.ollama.image.";
constexpr std::string_view kDigestStart = "sha256:";

// Empty for a user who has none, as in some containers.
fs::path home_folder() try { return expand_home("~/"); } catch (const Error&) {
  return {};
}

// Both programs take names in either case.
std::optional<fs::path> find_below(fs::path folder, std::string_view path) {
  if (!is_contained(path)) return std::nullopt;
  for (const fs::path& part : fs::path(path)) {
    std::error_code error;
    std::optional<fs::path> found;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const fs::path name = entry->path().filename();
      if (name == part || (!found && upper_case(name.native()) == upper_case(part.native()))) {
        found = entry->path();
      }
    }
    if (!found) return std::nullopt;
    folder = *found;
  }
  return folder;
}

std::optional<fs::path> find_in_lm_studio(std::string_view model) {
  const std::optional<ModelName> name = parse_model_name(model);
  if (!name) return std::nullopt;
  for (const fs::path& store : lm_studio_folders()) {
    const std::optional<fs::path> folder = find_below(store, name->repository);
    std::optional<fs::path> found = folder ? find_whole_model(*name, *folder) : std::nullopt;
    if (found && (*found != *folder || has_tokenizer(*folder))) return found;
  }
  return std::nullopt;
}

std::vector<fs::path> ollama_folders() {
  if (const char* named = std::getenv("OLLAMA_MODELS"); named != nullptr && *named != '\0') {
    return {expand_home(named)};
  }
  // The user's own, then those of the service that Ollama's installer or a package sets up.
  return {home_folder() / ".ollama/models", "/usr/share/ollama/.ollama/models",
          "/var/lib/ollama/.ollama/models", "/var/lib/ollama"};
}

// Where the manifest of [[HOST/]NAMESPACE/]MODEL[:TAG] may be.
std::vector<std::string> manifest_paths(std::string_view model) {
  const std::size_t colon = model.find(':', model.rfind('/') + 1);
  const std::string path = fmt::format("{}/{}", model.substr(0, colon),
                                       colon == model.npos ? "latest" : model.substr(colon + 1));
  const auto below = [&](std::string_view start) {
    return fmt::format("manifests/{}/{}", start, path);
  };
  switch (std::ranges::count(model, '/')) {
    case 0:
      return {below(fmt::format("{}/library", kRegistry))};
    case 1:
      return {below("hf.co"), below("huggingface.co"), below(kRegistry)};
    case 2:
      return {"manifests/" + path};
    default:
      return {};
  }
}

fs::path find_blob(const fs::path& store, const fs::path& manifest) {
  const checkpoint::Metadata settings = checkpoint::read_json_metadata(manifest);
  fs::path blob;
  for (int i = 0; settings.has(fmt::format("layers.{}", i)); ++i) {
    const checkpoint::Metadata layer = settings.within(fmt::format("layers.{}", i));
    const auto is = [type = layer.get<std::string>("mediaType")](std::string_view kind) {
      return type == fmt::format("{}{}", kLayerType, kind);
    };
    if (is("adapter")) layer.reject("mediaType", "a whole model, as adapters are not supported");
    if (is("tensor"))
      layer.reject("mediaType", "a GGUF; Ollama's MLX models have a blob for each tensor");
    if (!is("model")) continue;
    const auto digest = layer.get<std::string>("digest");
    if (!digest.starts_with(kDigestStart) || !is_hex(digest.substr(kDigestStart.size()), 64)) {
      layer.reject("digest", "sha256: and 64 hex digits");
    }
    blob = store / "blobs" / ("sha256-" + digest.substr(kDigestStart.size()));
  }
  if (blob.empty())
    fail("{}: expected a layer of weights; a cloud model has none", manifest.string());
  return blob;
}

std::optional<fs::path> find_in_ollama(std::string_view model) {
  for (const fs::path& store : ollama_folders()) {
    for (const std::string& path : manifest_paths(model)) {
      if (const auto manifest = find_below(store, path)) return find_blob(store, *manifest);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<fs::path> lm_studio_folders() {
  const fs::path user = home_folder();
  if (user.empty()) return {};
  std::vector<fs::path> homes = {user / ".lmstudio", user / ".cache/lm-studio"};
  std::vector<fs::path> folders;
  try {
    std::error_code ignored;
    if (const fs::path pointer = user / ".lmstudio-home-pointer"; fs::exists(pointer, ignored)) {
      homes.emplace(homes.begin(), trim(read_text_file(pointer)));
    }
    for (const fs::path& home : homes) {
      const auto settings = checkpoint::read_optional_json_metadata(home / "settings.json");
      if (const auto chosen = settings.find<std::string>("downloadsFolder"))
        folders.emplace_back(*chosen);
    }
  } catch (const Error& error) {
    log::debug("passing over LM Studio's settings: {}", error.what());
  }
  for (const fs::path& home : homes) folders.push_back(home / "models");
  std::erase_if(folders, [](const fs::path& folder) { return !folder.is_absolute(); });
  return folders;
}

std::optional<fs::path> find_in_stores(std::string_view model) {
  std::optional<fs::path> found = find_in_lm_studio(model);
  const char* owner = found ? "LM Studio" : "Ollama";
  if (!found) found = find_in_ollama(model);
  if (found) log::info("using {}'s copy of {}: {}", owner, model, found->string());
  return found;
}

}  // namespace headrace::hub
