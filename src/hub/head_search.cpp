#include "hub/head_search.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "hub/ascii.h"

namespace headrace::hub {
namespace {

constexpr std::string_view kPrefix = "mtp.";
constexpr std::string_view kEmbeddingNorm = "pre_fc_norm_embedding.weight";
constexpr std::uint64_t kMaxJsonBytes = std::uint64_t{64} << 20;
constexpr std::size_t kMaxHeaders = 1024;
constexpr std::size_t kMaxHeadTensors = 16384;
// A head's block and its copies of the embedding and the output, each with NVFP4's two scales.
constexpr std::uint64_t kMaxHeadGgufTensors = 48;

// What follows "mtp." in a tensor's name.
std::optional<std::string_view> head_key(std::string_view name) {
  if (name.starts_with(kPrefix)) return name.substr(kPrefix.size());
  const std::size_t dot = name.find(".mtp.");
  if (dot == name.npos) return std::nullopt;
  return name.substr(dot + 1 + kPrefix.size());
}

// Null if the repository has no such file.
Json read_json(Snapshot& snapshot, std::string_view file) {
  if (!contains(snapshot.paths(), file)) return nullptr;
  const std::string path(file);
  const std::uint64_t size = snapshot.describe(path).size;
  if (size > kMaxJsonBytes) {
    fail("{}: expected at most {} bytes, found {}", snapshot.label(path), kMaxJsonBytes, size);
  }
  return parse_json(snapshot.read(path, {0, size}), snapshot.label(path));
}

class Search {
 public:
  explicit Search(Snapshot& snapshot) : snapshot_(snapshot) {}

  // The head in these files, less those that were searched before.
  std::optional<HeadTensors> look_in(const Paths& files, bool in_shards) {
    std::vector<Entry> entries;
    for (const std::string& file : files) {
      if (searched_.insert(file).second) add_entries(file, entries);
    }
    // A drafter's tensors have no prefix.
    const bool bare = std::ranges::count(entries, kEmbeddingNorm, &Entry::name) > 0;
    HeadTensors head;
    head.in_shards = in_shards && !bare;
    for (Entry& entry : entries) {
      const std::optional<std::string_view> key = head_key(entry.name);
      if (!key && !bare) {
        head.alone = false;
        continue;
      }
      entry.name = fmt::format("{}{}", kPrefix, key.value_or(entry.name));
      if (!contains(head.files, entry.file)) head.files.push_back(entry.file);
      head.entries.push_back(std::move(entry));
    }
    if (head.entries.empty()) return std::nullopt;
    if (!in_shards) require_all_parts(snapshot_.name(), files);
    check_entries(head.entries);
    return head;
  }

 private:
  void add_entries(const std::string& file, std::vector<Entry>& entries) {
    if (searched_.size() > kMaxHeaders) {
      fail("{}: found no draft head in the first {} files", snapshot_.name().repository,
           kMaxHeaders);
    }
    // From the start, which a server that ignores ranges can serve too.
    const auto read = [&](std::uint64_t size) { return snapshot_.read(file, {0, size}); };
    checkpoint::SafetensorsHeader header = checkpoint::read_safetensors_header(
        snapshot_.label(file), snapshot_.describe(file).size, kMaxHeaderBytes, read);
    if (entries.size() + header.entries.size() > checkpoint::kMaxTensors) {
      fail("{}: expected at most {} tensors", snapshot_.name().repository, checkpoint::kMaxTensors);
    }
    for (auto& entry : header.entries) entries.push_back({std::move(entry), file});
  }

  void check_entries(const std::vector<Entry>& entries) const {
    if (entries.size() > kMaxHeadTensors) {
      fail("{}: expected a draft head of at most {} tensors, found {}", snapshot_.name().repository,
           kMaxHeadTensors, entries.size());
    }
    std::set<std::string_view> names;
    for (const Entry& entry : entries) {
      const std::string label = snapshot_.label(entry.file);
      if (!names.insert(entry.name).second) {
        fail("{}: tensor {} is in the repository twice", label, excerpt(entry.name));
      }
      if (checkpoint::element_bytes(entry.type) == 0) {
        fail("{}: tensor {} has the unknown type {}", label, excerpt(entry.name), entry.type);
      }
    }
  }

  Snapshot& snapshot_;
  std::set<std::string> searched_;
};

// Empty without an index, or with one that was copied from another checkpoint.
WeightMap read_weight_map(Snapshot& snapshot) {
  if (!contains(snapshot.paths(), kIndex)) return {};
  WeightMap map = parse_index(read_json(snapshot, kIndex), snapshot.label(kIndex));
  const auto is_present = [&](const std::string& file) { return contains(snapshot.paths(), file); };
  return std::ranges::any_of(files_of(map), is_present) ? map : WeightMap();
}

// `listed` is the part of the index that names a head's tensors.
std::optional<HeadTensors> find_listed(Snapshot& snapshot, Search& search,
                                       const WeightMap& listed) {
  Paths files = files_of(listed);
  std::erase_if(files, [&](const std::string& file) { return !contains(snapshot.paths(), file); });
  // Finding nothing is no contradiction: a head is often stripped and left in the index.
  std::optional<HeadTensors> head = search.look_in(files, true);
  if (!head) return std::nullopt;
  std::set<std::string_view> found;
  for (const Entry& entry : head->entries) found.insert(*head_key(entry.name));
  for (const auto& [name, file] : listed) {
    if (found.contains(*head_key(name))) continue;
    fail("{} puts tensor {} in {}, where it is not", snapshot.label(kIndex), excerpt(name),
         excerpt(file));
  }
  return head;
}

bool holds_only_a_head(Snapshot& snapshot, const std::string& gguf) {
  constexpr ByteRange kStart{0, 16};  // The magic, the version and the count of tensors.
  if (snapshot.describe(gguf).size < kStart.end) return false;
  const std::string start = snapshot.read(gguf, kStart);
  std::uint64_t tensors = 0;
  std::memcpy(&tensors, &start[8], sizeof tensors);
  return start.starts_with("GGUF") && tensors <= kMaxHeadGgufTensors;
}

}  // namespace

std::optional<HeadTensors> find_head_tensors(Snapshot& snapshot) {
  Search search(snapshot);
  WeightMap map = read_weight_map(snapshot);
  Paths shards = map.empty() ? unindexed_shards(snapshot.paths()) : files_of(map);
  std::erase_if(shards, [&](const std::string& file) { return !contains(snapshot.paths(), file); });
  const bool indexed = !map.empty();
  std::erase_if(map, [](const auto& item) { return !head_key(item.first); });
  if (auto head = find_listed(snapshot, search, map)) return head;

  // The few files that are named as heads come before the many that are not.
  const Json config = read_json(snapshot, kConfig);
  for (const Paths& files : side_files(snapshot.paths(), config)) {
    if (auto head = search.look_in(files, false)) return head;
  }
  if (auto head = search.look_in(shards, true)) {
    if (!indexed) require_all_parts(snapshot.name(), shards);
    return head;
  }
  for (const Paths& files : safetensors_sets(snapshot.paths())) {
    if (auto head = search.look_in(files, false)) return head;
  }
  return std::nullopt;
}

Paths find_head_gguf(Snapshot& snapshot) {
  Paths parts = choose_head_gguf(snapshot.name(), snapshot.paths());
  if (!parts.empty()) return parts;
  // A repository that holds nothing but heads may name them as it would models.
  parts = choose_model_gguf(snapshot.name(), snapshot.paths());
  return parts.size() == 1 && holds_only_a_head(snapshot, parts.front()) ? parts : Paths();
}

void check_fit(const HeadTensors& head, const ModelName& source,
               const checkpoint::Architecture& model) {
  const auto find = [&](std::string_view key) {
    const auto found =
        std::ranges::find(head.entries, fmt::format("{}{}", kPrefix, key), &Entry::name);
    return found == head.entries.end() ? nullptr : &*found;
  };
  if (find(kEmbeddingNorm) == nullptr) {
    fail("{}: its draft head is incomplete: it has no tensor {}{}", source.repository, kPrefix,
         kEmbeddingNorm);
  }
  // Rows, because a quantised matrix packs its columns.
  struct Rows {
    std::string_view key, meaning;
    int count;
  };
  const checkpoint::AttentionShape& attention = model.attention;
  for (const Rows& rows :
       {Rows{kEmbeddingNorm, "hidden size", model.hidden},
        Rows{"layers.0.self_attn.k_proj.weight", "key width",
             attention.kv_heads * attention.head_size},
        Rows{"layers.0.self_attn.q_proj.weight", "query and gate width",
             attention.query_heads * attention.head_size * (attention.gated ? 2 : 1)},
        Rows{"layers.0.mlp.gate.weight", "number of experts", model.experts},
        Rows{"layers.0.mlp.up_proj.weight", "dense feed-forward width",
             model.experts == 0 ? model.ffn : 0}}) {
    const Entry* entry = find(rows.key);
    if (entry == nullptr || entry->shape.empty() || std::cmp_equal(entry->shape[0], rows.count)) {
      continue;
    }
    fail(
        "{}: its draft head is for another model: tensor {} has shape {}, but this model's {} is "
        "{}",
        source.repository, entry->name, checkpoint::to_string(entry->shape), rows.meaning,
        rows.count);
  }
}

}  // namespace headrace::hub
