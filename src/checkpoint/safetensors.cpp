#include "checkpoint/safetensors.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <functional>
#include <iterator>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "checkpoint/files.h"
#include "quant/codecs.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;

// The format's own limit.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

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

std::vector<fs::path> indexed_shards(const fs::path& index_path) {
  const Json index = read_json_file(index_path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    fail("{}: expected a weight_map from tensors to files", index_path.string());
  }
  std::set<std::string> names;
  for (const auto& item : map->items()) {
    if (!item.value().is_string()) {
      fail("{}: expected a file name for tensor {:.256}", index_path.string(), item.key());
    }
    names.insert(item.value().get_ref<const std::string&>());
  }

  std::set<fs::path> shards;
  for (const std::string& name : names) {
    const fs::path relative = fs::path(name).lexically_normal();
    if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
      fail("{}: expected files inside its folder, found \"{:.256}\"", index_path.string(), name);
    }
    shards.insert(index_path.parent_path() / relative);
  }
  return {shards.begin(), shards.end()};
}

std::vector<fs::path> find_shards(const fs::path& folder) {
  // Adapters and draft heads sit beside a model under other names.
  std::vector<fs::path> found = list_files(folder, ".safetensors");
  const auto is_shard = [](const fs::path& path) {
    return path.filename().string().starts_with("model");
  };
  if (std::ranges::any_of(found, is_shard)) std::erase_if(found, std::not_fn(is_shard));

  const fs::path index = folder / "model.safetensors.index.json";
  if (!is_present(index)) return found;
  std::vector<fs::path> listed = indexed_shards(index);
  if (found.empty() || std::ranges::any_of(listed, is_present)) return listed;
  // Some converters copy the index of the checkpoint that they started from.
  log::warn("{} lists none of the files beside it, so it is ignored", index.string());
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

std::vector<StoredTensor> read_safetensors_shards(const fs::path& folder) {
  std::vector<StoredTensor> tensors;
  for (const fs::path& path : find_shards(folder)) {
    std::vector<StoredTensor> shard = read_safetensors(path);
    std::ranges::move(shard, std::back_inserter(tensors));
  }
  return tensors;
}

}  // namespace headrace::checkpoint
