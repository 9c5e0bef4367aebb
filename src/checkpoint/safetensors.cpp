#include "checkpoint/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/files.h"
#include "checkpoint/head_dialect.h"
#include "checkpoint/head_files.h"
#include "checkpoint/safetensors_header.h"
#include "quant/codecs.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

// The format's own limit.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

constexpr std::string_view kIndexName = "model.safetensors.index.json";

std::optional<quant::Codec> plain_codec(std::string_view type) {
  if (type == "F32") return quant::plain(quant::Scalar::f32);
  if (type == "F16") return quant::plain(quant::Scalar::f16);
  if (type == "BF16") return quant::plain(quant::Scalar::bf16);
  return std::nullopt;
}

SafetensorsHeader read_header(const File& file) {
  const auto read = [&](std::uint64_t size) {
    std::string start(std::min(size, file.size()), '\0');
    file.read(0, std::as_writable_bytes(std::span(start)));
    return start;
  };
  // No header is so long that the upper half of its length is used.
  if (const std::string start = read(9); start.size() < 9 || !start.ends_with("\0\0\0\0{"sv)) {
    refuse_foreign(file, "a safetensors file");
  }
  return read_safetensors_header(file.path().string(), file.size(), kMaxHeaderBytes, read);
}

// Whose tensors the index lists in a file.
struct Holds {
  bool model = false;
  bool head = false;
};

std::map<fs::path, Holds> read_index(const fs::path& index_path) {
  const Json index = read_json_file(index_path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    fail("{}: expected a weight_map from tensors to files", index_path.string());
  }
  std::map<std::string, Holds> names;
  for (const auto& item : map->items()) {
    if (!item.value().is_string()) {
      fail("{}: expected a file name for tensor {:.256}", index_path.string(), item.key());
    }
    Holds& holds = names[item.value().get_ref<const std::string&>()];
    (has_head_prefix(item.key()) ? holds.head : holds.model) = true;
  }

  std::map<fs::path, Holds> shards;
  for (const auto& [name, holds] : names) {
    if (!stays_inside(name)) {
      fail("{}: expected files inside its folder, found \"{:.256}\"", index_path.string(), name);
    }
    Holds& all = shards[index_path.parent_path() / fs::path(name).lexically_normal()];
    all = {.model = all.model || holds.model, .head = all.head || holds.head};
  }
  return shards;
}

std::vector<fs::path> unlisted_shards(const fs::path& folder) {
  const std::vector<fs::path> all = list_files(folder, ".safetensors");
  std::vector<fs::path> found = all;
  std::erase_if(found,
                [](const fs::path& path) { return is_named_as_head(path) && is_head_file(path); });
  // If all are heads, opening them says best what is wrong.
  if (found.empty()) found = all;

  // Adapters sit beside a model under other names.
  const auto is_shard = [](const fs::path& path) {
    return path.filename().string().starts_with("model");
  };
  if (std::ranges::any_of(found, is_shard)) std::erase_if(found, std::not_fn(is_shard));
  return found;
}

}  // namespace

std::vector<StoredTensor> read_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const File>(path);
  std::vector<StoredTensor> tensors;
  for (SafetensorsEntry& entry : read_header(*file).entries) {
    tensors.push_back({.file = file,
                       .name = std::move(entry.name),
                       .type = entry.type,
                       .codec = plain_codec(entry.type),
                       .shape = std::move(entry.shape),
                       .offset = entry.offset,
                       .bytes = entry.bytes});
  }
  return tensors;
}

Shards find_shards(const fs::path& folder) {
  const fs::path index = folder / kIndexName;
  if (!is_present(index)) return {.model = unlisted_shards(folder), .head = {}};

  const std::map<fs::path, Holds> listed = read_index(index);
  Shards shards;
  for (const auto& [path, holds] : listed) {
    (holds.model ? shards.model : shards.head).push_back(path);
  }
  if (std::ranges::any_of(shards.model, is_present)) return shards;

  // Some converters copy the index of the checkpoint that they started from.
  std::vector<fs::path> found = unlisted_shards(folder);
  std::erase_if(found, [&](const fs::path& path) { return listed.contains(path); });
  if (found.empty()) return shards;
  log::warn("{} lists none of the files beside it, so it is ignored", index.string());
  return {.model = found, .head = {}};
}

std::vector<fs::path> find_indexed_head(const fs::path& folder) {
  std::vector<fs::path> files;
  if (!is_present(folder / kIndexName)) return files;
  for (const auto& [path, holds] : read_index(folder / kIndexName)) {
    if (holds.head) files.push_back(path);
  }
  return files;
}

}  // namespace headrace::checkpoint
