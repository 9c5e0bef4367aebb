#include "hub/hub.h"

#include <optional>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/log.h"
#include "hub/ascii.h"
#include "hub/cache.h"
#include "hub/download.h"
#include "hub/names.h"
#include "hub/remote.h"
#include "hub/selection.h"
#include "hub/settings.h"

namespace headrace::hub {
namespace {

namespace fs = std::filesystem;

fs::path entry_point(const fs::path& snapshot, const Selection& selection) {
  return selection.is_gguf() ? snapshot / selection.weights.front() : snapshot;
}

// The model, if the cache has all of its weights.
std::optional<fs::path> find_cached(const ModelName& name, std::string_view revision) {
  const Cache cache(name.repository);
  const std::optional<std::string> commit = cache.read_ref(revision);
  if (!commit) return std::nullopt;
  const Paths paths = cache.list(*commit);
  const fs::path snapshot = cache.snapshot(*commit);
  try {
    Selection selection = select_files(name, paths);
    if (selection.weights.empty()) selection.weights = indexed_shards(name, snapshot, paths);
    return entry_point(snapshot, selection);
  } catch (const Error& missing) {
    log::debug("not whole in the cache: {}", missing.what());
    return std::nullopt;
  }
}

fs::path pull_from_hub(const ModelName& name, std::string_view revision) {
  if (offline()) throw Unavailable(name.repository + ": HF_HUB_OFFLINE forbids asking the hub");
  const Cache cache(name.repository);
  Remote remote(name.repository, revision);
  const fs::path snapshot = cache.snapshot(remote.commit());
  const Paths paths = remote.list();
  Selection selection = select_files(name, paths);
  // Weights come last and the ref after them, so a pull that is cut short never looks whole.
  download(remote, cache, selection.metadata);
  if (selection.weights.empty()) selection.weights = indexed_shards(name, snapshot, paths);
  download(remote, cache, selection.weights);
  cache.write_ref(revision, remote.commit());
  return entry_point(snapshot, selection);
}

fs::path pull_or_fall_back(const ModelName& name, std::string_view revision) {
  try {
    return pull_from_hub(name, revision);
  } catch (const Unavailable& reason) {
    const std::optional<fs::path> cached = find_cached(name, revision);
    if (!cached) fail("{}, and the cache has no whole copy", reason.what());
    log::warn("{}; using the copy in the cache", reason.what());
    return *cached;
  }
}

// "models/qwen" is a well-formed hub name too, but a slip in a path should not start a download.
bool looks_like_path(const ModelName& name) {
  const fs::path path = name.repository;
  const std::string extension = upper_case(path.extension().string());
  std::error_code ignored;
  return name.quant.empty() && (extension == ".GGUF" || extension == ".SAFETENSORS" ||
                                fs::is_directory(path.parent_path(), ignored));
}

[[noreturn]] void fail_in_cache(const fs::filesystem_error& error) {
  fail("{}: cannot use the hub's cache: {}", error.path1().string(), error.code().message());
}

}  // namespace

fs::path resolve_model(std::string_view model) try {
  std::error_code error;
  if (fs::exists(model, error)) return model;
  const std::optional<ModelName> name = parse_model_name(model);
  if (!name && error) fail("{}: cannot open: {}", model, error.message());
  if (!name) {
    fail("{}: no such file or folder; expected a model's folder, a .gguf file or ORG/NAME[:QUANT]",
         model);
  }
  // Another client may have fetched the weights alone.
  const std::optional<fs::path> cached = find_cached(*name, "main");
  if (cached && (!fs::is_directory(*cached) || has_tokenizer(*cached))) return *cached;
  if (!cached && looks_like_path(*name)) {
    fail("{0}: no such file or folder; if it is on the hub, run 'headrace pull {0}'", model);
  }
  return pull_or_fall_back(*name, "main");
} catch (const fs::filesystem_error& error) {
  fail_in_cache(error);
}

fs::path pull(std::string_view name, std::string_view revision) try {
  const std::optional<ModelName> parsed = parse_model_name(name);
  if (!parsed) fail("expected a name of the form ORG/NAME[:QUANT], found '{}'", excerpt(name));
  if (!is_contained(revision)) {
    fail("expected a branch, a tag or a commit as the revision, found '{}'", excerpt(revision));
  }
  return pull_or_fall_back(*parsed, revision);
} catch (const fs::filesystem_error& error) {
  fail_in_cache(error);
}

}  // namespace headrace::hub
