// The half of hub.h that is about draft heads.
#include <unistd.h>

#include <optional>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "checkpoint/draft_head.h"
#include "checkpoint/files.h"
#include "checkpoint/safetensors.h"
#include "hub/ascii.h"
#include "hub/head_file.h"
#include "hub/head_search.h"
#include "hub/hub.h"
#include "hub/snapshot.h"

namespace headrace::hub {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_without_head(const Snapshot& snapshot, std::string_view or_else) {
  fail("{} has no draft head: none of its safetensors files holds an mtp.* tensor{}",
       snapshot.name().repository, or_else);
}

// The head as files of the repository, which it puts in the cache. Empty if it has to be cut out.
std::optional<fs::path> keep_as_it_is(Snapshot& snapshot, const HeadTensors& head) {
  if (head.in_shards && find_whole_model(snapshot.name(), snapshot.folder())) {
    return snapshot.folder();
  }
  if (!head.alone || head.files.size() > 1) return std::nullopt;
  Paths files = head.files;
  // Only the index can show later that the other shards hold no part of the head.
  if (head.in_shards && contains(snapshot.paths(), kIndex)) files.emplace(files.begin(), kIndex);
  snapshot.keep(files);
  return snapshot.folder() / head.files.front();
}

std::optional<fs::path> keep_gguf(Snapshot& snapshot) {
  const Paths parts = find_head_gguf(snapshot);
  if (parts.empty()) return std::nullopt;
  snapshot.keep(parts);
  return snapshot.folder() / parts.front();
}

std::optional<HeadTensors> find_tensors_unless_gguf(Snapshot& snapshot) {
  return snapshot.name().quant.empty() ? find_head_tensors(snapshot) : std::nullopt;
}

void require_readable(const fs::path& file) { checkpoint::read_safetensors(file); }

bool is_from(const std::optional<HeadOrigin>& origin, const ModelName& source) {
  return origin && origin->is_known_format() && origin->repository == source.repository;
}

std::optional<fs::path> find_cached_head(const ModelName& name) {
  const Cache cache(name.repository);
  const auto unless_missing = [](const auto& find) -> std::optional<fs::path> {
    try {
      return find();
    } catch (const Error& missing) {
      log::debug("no whole draft head in the cache: {}", missing.what());
      return std::nullopt;
    }
  };
  if (name.quant.empty() && is_from(read_origin(cache.head_file()), name)) {
    const auto whole = [&] {
      require_readable(cache.head_file());
      return cache.head_file();
    };
    if (auto path = unless_missing(whole)) return path;
  }
  for (const std::string& commit : cache.commits()) {
    const auto in_snapshot = [&] {
      Snapshot snapshot(name, commit);
      const std::optional<HeadTensors> head = find_tensors_unless_gguf(snapshot);
      return head ? keep_as_it_is(snapshot, *head) : keep_gguf(snapshot);
    };
    if (auto path = unless_missing(in_snapshot)) return path;
  }
  return std::nullopt;
}

fs::path fetch_head(const ModelName& name) try {
  Snapshot snapshot(name);
  const std::optional<HeadTensors> head = find_tensors_unless_gguf(snapshot);
  if (auto path = head ? keep_as_it_is(snapshot, *head) : keep_gguf(snapshot)) return *path;
  if (!head && !name.quant.empty()) {
    fail("{} has no {} GGUF that is only a draft head (mtp-*.gguf)", name.repository, name.quant);
  }
  if (!head) fail_without_head(snapshot, ", and no GGUF is only a head (mtp-*.gguf)");
  fs::path file = Cache(name.repository).head_file();
  snapshot.keep({});
  write_head_file(snapshot, *head, file, require_readable);
  return file;
} catch (const Unavailable& reason) {
  fail("{}, and the cache has no whole draft head", reason.what());
}

// The superuser could write anywhere, but a folder that nobody may write to is meant to stay so.
bool is_writable(fs::path folder) {
  while (!fs::exists(folder)) folder = folder.parent_path();
  constexpr fs::perms kWriting =
      fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  return access(folder.c_str(), W_OK | X_OK) == 0 &&
         (fs::status(folder).permissions() & kWriting) != fs::perms::none;
}

class HeadPull {
 public:
  HeadPull(fs::path model, ModelName source)
      : model_(std::move(model)),
        source_(std::move(source)),
        checkpoint_(checkpoint::open_checkpoint(model_)),
        cache_file_(Cache(source_.repository).head_file()),
        file_(fs::absolute(checkpoint::fetched_head_path(model_))) {}

  PulledHead run() {
    if (!can_write_beside() && !usable_origin()) file_ = cache_file_;
    const std::optional<HeadOrigin> present = usable_origin();
    if (!present) require_replaceable(file_);
    bool written = false;
    try {
      written = update(Snapshot(source_), present);
    } catch (const Unavailable& reason) {
      const Cache cache(source_.repository);
      const std::optional<std::string> commit = cache.read_ref(kMainBranch);
      if (!present && !(commit && find_whole_model(source_, cache.snapshot(*commit)))) throw;
      log::warn("{}; {}", reason.what(),
                present ? "keeping the draft head that was fetched before"
                        : "using the copy in the cache");
      written = !present && update(Snapshot(source_, *commit), present);
    }
    return {.model = model_,
            .file = file_,
            .written = written,
            .in_cache = file_ == cache_file_,
            .found = is_found()};
  }

 private:
  // Ollama deletes what it does not know from among its blobs.
  bool can_write_beside() const {
    return is_writable(file_.parent_path()) && !checkpoint::is_ollama_blob(model_);
  }

  std::string problem_with(const fs::path& file) const {
    const checkpoint::DraftHead head =
        checkpoint::find_draft_head(model_, checkpoint_, {.path = file});
    if (head.tensors) return {};
    return head.problem.empty() ? "it holds no draft head" : head.problem;
  }

  // Of the file, if it came from this source and drafts for this model.
  std::optional<HeadOrigin> usable_origin() const {
    std::optional<HeadOrigin> origin = read_origin(file_);
    return is_from(origin, source_) && problem_with(file_).empty() ? origin : std::nullopt;
  }

  // False if the head that is present is the source's newest.
  bool update(Snapshot snapshot, const std::optional<HeadOrigin>& present) {
    if (present && present->commit == snapshot.commit()) return false;
    const std::optional<HeadTensors> head = find_head_tensors(snapshot);
    if (!head) fail_without_head(snapshot, "; name the checkpoint that the model was made from");
    if (present && present->etags == origin_of(snapshot, *head).etags) return false;
    check_fit(*head, source_, checkpoint_.architecture);

    if (!can_write_beside()) file_ = cache_file_;
    if (file_ == cache_file_) snapshot.keep({});
    write_head_file(snapshot, *head, file_, [&](const fs::path& partial) {
      if (const std::string problem = problem_with(partial); !problem.empty()) {
        fail("{}: its draft head cannot serve {}: {}", source_.repository, model_.string(),
             problem);
      }
    });
    return true;
  }

  // Whether the file is the one that a search with no path ends at.
  bool is_found() const {
    const checkpoint::DraftHead head = checkpoint::find_draft_head(model_, checkpoint_, {});
    if (!head.tensors) return false;
    const auto* file = dynamic_cast<const File*>(head.tensors->join.planes[0].source.get());
    return file != nullptr && fs::equivalent(file->path(), file_);
  }

  fs::path model_;
  ModelName source_;
  checkpoint::Checkpoint checkpoint_;
  fs::path cache_file_;
  fs::path file_;
};

}  // namespace

fs::path resolve_draft_head(const std::string& name) try {
  const std::optional<ModelName> parsed = parse_unless_path(name, "a draft head's file or folder");
  if (!parsed) return name;
  if (std::optional<fs::path> cached = find_cached_head(*parsed)) return *cached;
  if (looks_like_path(*parsed)) fail("{}: no such file or folder", name);
  return fetch_head(*parsed);
} catch (const fs::filesystem_error& error) {
  fail_in_cache(error);
}

PulledHead pull_with_draft_head(std::string_view model, std::string_view source) try {
  const std::optional<ModelName> name = parse_model_name(source);
  if (!name || !name->quant.empty()) {
    fail("expected ORG/NAME, a checkpoint in safetensors, as the head's source; found '{}'",
         excerpt(source));
  }
  return HeadPull(resolve_newest(model), *name).run();
} catch (const fs::filesystem_error& error) {
  fail("{}: cannot store the draft head: {}", error.path1().string(), error.code().message());
}

}  // namespace headrace::hub
