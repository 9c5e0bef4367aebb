#include "engine/cache/disk_survey.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

#include "engine/cache/disk_file.h"

namespace headrace::engine {
namespace {

void with_root(const std::filesystem::path& folder,
               const std::function<void(const RootFolder&)>& use) {
  try {
    if (const std::optional<RootFolder> root = RootFolder::open(folder)) use(*root);
  } catch (const std::runtime_error& error) {
    fail("{}: {}", folder.string(), error.what());
  }
}

CachedModel survey(const ModelFolder& folder, const Digest& id) {
  CachedModel model{.id = to_hex(id), .name = {}};
  Stamp named = -1;
  for (const FileName& name : folder.list()) {
    const std::optional<FileUse> use = folder.use_of(name);
    if (!use) continue;
    try {
      FileHeader header = read_header(folder, id, name);
      ++(name.holding == Holding::page ? model.pages : model.states);
      if (name.holding == Holding::page) model.tokens += header.entry.tokens.size();
      // The same weights may have been served under several names.
      if (use->stamp > named) model.name = std::move(header.model_name);
      named = std::max(named, use->stamp);
    } catch (const BadFile& bad) {
      if (bad.kind == BadFile::Kind::absent) continue;
      ++model.unusable;
    }
    model.bytes += use->bytes;
    model.last_used = std::max(model.last_used, use->stamp / kStampsInSecond);
  }
  return model;
}

}  // namespace

std::vector<CachedModel> survey_cache(const std::filesystem::path& folder) {
  std::vector<CachedModel> models;
  with_root(folder, [&](const RootFolder& root) {
    for (const Digest& id : root.models()) {
      const std::optional<ModelFolder> found = root.open_model(id);
      if (!found) continue;
      CachedModel model = survey(*found, id);
      if (model.pages + model.states + model.unusable > 0) models.push_back(std::move(model));
    }
  });
  std::ranges::sort(models, std::greater(),
                    [](const CachedModel& model) { return std::tie(model.last_used, model.id); });
  return models;
}

void clear_cache(const std::filesystem::path& folder, const CachedModel& model) {
  with_root(folder, [&](const RootFolder& root) {
    const Digest id = digest_from_hex(model.id).value();
    const std::optional<ModelFolder> found = root.open_model(id);
    if (!found) return;
    for (const FileName& name : found->list()) {
      if (!found->remove(name)) throw_errno();
    }
    root.remove_if_empty(id);
  });
}

}  // namespace headrace::engine
