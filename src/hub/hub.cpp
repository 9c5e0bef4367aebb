#include "hub/hub.h"

#include <optional>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/draft_head.h"
#include "hub/ascii.h"
#include "hub/cache.h"
#include "hub/download.h"
#include "hub/head_file.h"
#include "hub/names.h"
#include "hub/remote.h"
#include "hub/selection.h"

namespace headrace::hub {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> find_cached(const ModelName& name, std::string_view revision) {
  const Cache cache(name.repository);
  const std::optional<std::string> commit = cache.read_ref(revision);
  return commit ? find_whole_model(name, cache, *commit) : std::nullopt;
}

// A draft head only adds speed, so the model is not lost for the want of it.
void download_own_head(Remote& remote, const Cache& cache, const Selection& selection,
                       const Paths& paths) try {
  download(remote, cache, select_own_head(selection, cache.snapshot(remote.commit()), paths));
} catch (const Error& error) {
  log::warn("{}; going on without the draft head, which `headrace pull` tries again", error.what());
}

// A head that was fetched for the model at its last commit serves it at the new one too.
void carry_fetched_head(const fs::path& old_model, const fs::path& model) {
  const fs::path old_head = checkpoint::fetched_head_path(old_model);
  const fs::path head = checkpoint::fetched_head_path(model);
  if (fs::exists(head) || !read_origin(old_head)) return;
  std::error_code error;
  fs::create_directories(head.parent_path(), error);
  fs::create_hard_link(old_head, head, error);
  if (error)
    log::warn("{}: cannot link it to the new commit: {}", old_head.string(), error.message());
}

fs::path pull_from_hub(const ModelName& name, std::string_view revision) {
  const Cache cache(name.repository);
  Remote remote(name.repository, revision);
  const fs::path snapshot = cache.snapshot(remote.commit());
  const Paths paths = remote.list();
  Selection selection = select_files(name, paths);
  // Weights come last and the ref after them, so a pull that is cut short never looks whole.
  download(remote, cache, selection.metadata);
  if (selection.weights.empty()) selection.weights = indexed_shards(name, snapshot, paths);
  download(remote, cache, selection.weights);
  download_own_head(remote, cache, selection, paths);
  fs::path model = selection.entry_point(snapshot);
  if (const auto before = find_cached(name, revision)) carry_fetched_head(*before, model);
  cache.write_ref(revision, remote.commit());
  return model;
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

}  // namespace

fs::path resolve_model(std::string_view model) try {
  const std::optional<ModelName> name = parse_unless_path(model, "a model's folder, a .gguf file");
  if (!name) return model;
  // Another client may have fetched the weights alone.
  const std::optional<fs::path> cached = find_cached(*name, kMainBranch);
  if (cached && (!fs::is_directory(*cached) || has_tokenizer(*cached))) return *cached;
  if (!cached && looks_like_path(*name)) {
    fail("{0}: no such file or folder; if it is on the hub, run 'headrace pull {0}'", model);
  }
  return pull_or_fall_back(*name, kMainBranch);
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
