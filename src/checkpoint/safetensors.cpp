#include "checkpoint/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/files.h"
#include "checkpoint/head_dialect.h"
#include "checkpoint/head_files.h"
#include "quant/codecs.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;

// The format's own limit.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

constexpr std::string_view kIndexName = "model.safetensors.index.json";

struct Dtype {
  std::string_view name;
  int bytes;
  std::optional<quant::Scalar> scalar;
};

// Those that a model's tensors may have. The rest are refused if and when they are needed.
constexpr auto kDtypes = std::to_array<Dtype>({{"F32", 4, quant::Scalar::f32},
                                               {"F16", 2, quant::Scalar::f16},
                                               {"BF16", 2, quant::Scalar::bf16},
                                               {"U32", 4, std::nullopt}});

std::string read_header(const File& file) {
  std::uint64_t size = 0;
  char brace = 0;
  if (file.size() > sizeof size) {
    file.read(0, std::as_writable_bytes(std::span(&size, 1)));
    file.read(sizeof size, std::as_writable_bytes(std::span(&brace, 1)));
  }
  if (brace != '{' || size > kMaxHeaderBytes) refuse_foreign(file, "a safetensors file");
  if (size > file.size() - sizeof size) {
    fail("{}: the file is cut off in its header: expected at least {} bytes, found {}",
         file.path().string(), sizeof size + size, file.size());
  }
  std::string header(size, '\0');
  file.read(sizeof size, std::as_writable_bytes(std::span(header)));
  return header;
}

Shape read_sizes(const StoredTensor& tensor, const Json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_size = [](const Json& item) { return item.is_number_unsigned(); };
  if (list == entry.end() || !list->is_array() || list->size() > kMaxRank ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    tensor.reject(
        fmt::format("has no valid {}; expected a list of at most {} sizes", key, kMaxRank));
  }
  return list->get<Shape>();
}

// Fills in all but the file and the name.
void read_entry(const Json& entry, std::uint64_t data_start, StoredTensor& tensor) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) tensor.reject("has no dtype; expected a string");
  tensor.type = type->get_ref<const std::string&>().substr(0, kMaxNameBytes);
  tensor.shape = read_sizes(tensor, entry, "shape");

  const Shape range = read_sizes(tensor, entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1] ||
      __builtin_add_overflow(data_start, range[0], &tensor.offset)) {
    tensor.reject(fmt::format("has data_offsets {}; expected [begin, end]", to_string(range)));
  }
  tensor.bytes = range[1] - range[0];

  const auto* dtype = std::ranges::find(kDtypes, tensor.type, &Dtype::name);
  if (dtype == kDtypes.end()) return;
  if (dtype->scalar) tensor.codec = quant::plain(*dtype->scalar);
  if (const std::uint64_t bytes = tensor.size_as(1, dtype->bytes); bytes != tensor.bytes) {
    tensor.reject(fmt::format("has {} bytes; expected {} for {} of shape {}", tensor.bytes, bytes,
                              tensor.type, to_string(tensor.shape)));
  }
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
  const std::string text = read_header(*file);
  const Json header = parse_json(text, path.string() + ": the safetensors header");
  if (header.size() > kMaxTensors) {
    fail("{}: expected at most {} tensors, found {}", path.string(), kMaxTensors, header.size());
  }

  std::vector<StoredTensor> tensors;
  tensors.reserve(header.size());
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    StoredTensor& tensor = tensors.emplace_back();
    tensor.file = file;
    tensor.name = item.key().substr(0, kMaxNameBytes);
    if (item.key().size() > kMaxNameBytes) {
      tensor.reject(fmt::format("has too long a name; expected at most {} bytes", kMaxNameBytes));
    }
    read_entry(item.value(), sizeof(std::uint64_t) + text.size(), tensor);
  }
  check_placement(tensors);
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
