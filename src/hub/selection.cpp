#include "hub/selection.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "hub/ascii.h"

namespace headrace::hub {
namespace {

constexpr std::string_view kDefaultQuant = "Q4_K_M";
constexpr std::string_view kConfig = "config.json";
constexpr std::string_view kIndex = "model.safetensors.index.json";
constexpr auto kMetadata = std::to_array<std::string_view>(
    {kConfig, "generation_config.json", "tokenizer.json", "tokenizer_config.json",
     "added_tokens.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json",
     kIndex});
// Read only where there is no tokenizer.json.
constexpr auto kOlderTokenizer = std::to_array<std::string_view>({"vocab.json", "merges.txt"});
constexpr std::size_t kMaxChoicesShown = 60;

bool contains(const Paths& paths, std::string_view path) {
  return std::ranges::find(paths, path) != paths.end();
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// A file called STEM.EXTENSION, or STEM-00002-of-00003.EXTENSION.
struct Part {
  std::string stem;
  std::uint64_t count = 1;
};

Part parse_part(std::string_view path) {
  constexpr std::size_t kSuffixBytes = std::string_view("-00002-of-00003").size();
  const std::string_view stem = path.substr(0, path.rfind('.'));
  if (stem.size() > kSuffixBytes) {
    const std::string_view suffix = stem.substr(stem.size() - kSuffixBytes);
    const auto count = leading_number(suffix.substr(10));
    if (suffix[0] == '-' && suffix.substr(6, 4) == "-of-" && count) {
      return {std::string(stem.substr(0, stem.size() - kSuffixBytes)), *count};
    }
  }
  return {std::string(stem)};
}

void require_all_parts(const ModelName& name, const Paths& files) {
  std::map<std::string, std::uint64_t> found;
  for (const std::string& file : files) ++found[parse_part(file).stem];
  for (const std::string& file : files) {
    const Part part = parse_part(file);
    if (found[part.stem] < part.count) {
      fail("{}: expected {} parts of {}, found {}", name.repository, part.count, part.stem,
           found[part.stem]);
    }
  }
}

// Projectors, draft heads and importance matrices are GGUF files too.
bool is_model_gguf(std::string_view path) {
  const std::string name = upper_case(file_name(path));
  return name.ends_with(".GGUF") && name.find("MMPROJ") == name.npos && !name.starts_with("MTP-") &&
         !name.starts_with("IMATRIX") && !name.ends_with(".IMATRIX.GGUF");
}

// Each model's files in order, by their stem.
using GgufModels = std::map<std::string, Paths>;

GgufModels gguf_models(const Paths& paths) {
  GgufModels models;
  for (const std::string& path : std::set<std::string>(paths.begin(), paths.end())) {
    if (is_model_gguf(path)) models[parse_part(path).stem].push_back(path);
  }
  return models;
}

// Upper case. An underscore does not part words, so that Q4_K is not found in Q4_K_M.
std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words(1);
  for (const char c : upper_case(text)) {
    if (c == '-' || c == '.' || c == '/' || c == ' ') {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  return words;
}

bool mentions(std::string_view path, std::string_view quant) {
  const auto same = [](const std::string& word, const std::string& wanted) {
    return word == wanted || word.ends_with("_" + wanted);
  };
  const std::vector<std::string> words = words_of(path);
  return !std::ranges::search(words, words_of(quant), same).empty();
}

// Whether one name is the other with words added, as X-UD-Q4_K_M is to X-Q4_K_M.
bool is_variant(std::string_view stem, std::string_view plain) {
  std::vector<std::string> words = words_of(stem);
  std::vector<std::string> plain_words = words_of(plain);
  std::ranges::sort(words);
  std::ranges::sort(plain_words);
  return std::ranges::includes(words, plain_words);
}

// The models' names, less the words that all of them start with.
std::string list_choices(const GgufModels& models) {
  std::string_view shared = file_name(models.begin()->first);
  for (const auto& [stem, files] : models) {
    const auto differs = std::ranges::mismatch(shared, file_name(stem)).in1;
    shared = shared.substr(0, static_cast<std::size_t>(differs - shared.begin()));
  }
  const std::size_t skipped = shared.find_last_of("-.") + 1;
  std::string list;
  std::size_t shown = 0;
  for (const auto& [stem, files] : models) {
    if (shown++ == kMaxChoicesShown) return list + ", ...";
    list += fmt::format("{}{}", list.empty() ? "" : ", ", file_name(stem).substr(skipped));
  }
  return list;
}

Paths choose_gguf(const ModelName& name, const GgufModels& models) {
  if (name.quant.empty() && models.size() == 1) return models.begin()->second;
  const std::string_view quant = name.quant.empty() ? kDefaultQuant : name.quant;
  GgufModels matches = models;
  std::erase_if(matches, [&](const auto& model) { return !mentions(model.second[0], quant); });
  if (matches.empty()) {
    fail("{0} has no {1} file; as {0}:QUANT, choose from {2}", name.repository, quant,
         list_choices(models));
  }
  const auto plainest =
      std::ranges::min_element(matches, {}, [](const auto& model) { return model.first.size(); });
  for (const auto& [stem, files] : matches) {
    if (is_variant(stem, plainest->first)) continue;
    fail("{0} has several {1} files; as {0}:QUANT, choose from {2}", name.repository, quant,
         list_choices(matches));
  }
  return plainest->second;
}

// The weights where no index says otherwise. Adapters and draft heads go by other names.
Paths unindexed_shards(const Paths& paths) {
  Paths shards = paths;
  std::erase_if(shards, [](const std::string& path) {
    return !path.ends_with(".safetensors") || file_name(path) != path;
  });
  const auto is_other = [](const std::string& path) { return !path.starts_with("model"); };
  if (!std::ranges::all_of(shards, is_other)) std::erase_if(shards, is_other);
  return shards;
}

Selection select_safetensors(const Paths& paths) {
  Selection selection;
  const auto add = [&](std::string_view file) {
    if (contains(paths, file)) selection.metadata.emplace_back(file);
  };
  std::ranges::for_each(kMetadata, add);
  if (!contains(paths, "tokenizer.json")) std::ranges::for_each(kOlderTokenizer, add);
  if (!contains(paths, kIndex)) selection.weights = unindexed_shards(paths);
  return selection;
}

Paths read_index(const std::string& file) {
  const Json index = read_json_file(file);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    fail("{}: expected a weight_map from tensors to files", file);
  }
  std::set<std::string> shards;
  for (const Json& value : *map) {
    if (!value.is_string()) fail("{}: expected a file's name, found {}", file, value.type_name());
    std::string_view shard = value.get_ref<const std::string&>();
    if (shard.starts_with("./")) shard.remove_prefix(2);
    if (!is_contained(shard)) fail("{} names '{}', an unsafe path", file, excerpt(shard));
    shards.emplace(shard);
  }
  return {shards.begin(), shards.end()};
}

}  // namespace

Selection select_files(const ModelName& name, const Paths& paths) {
  Selection selection = select_safetensors(paths);
  const bool has_safetensors =
      contains(paths, kConfig) && (contains(paths, kIndex) || !selection.weights.empty());
  if (!has_safetensors || !name.quant.empty()) {
    const GgufModels models = gguf_models(paths);
    if (models.empty() && has_safetensors) {
      fail("{} holds safetensors and no GGUF model: leave out ':{}'", name.repository, name.quant);
    }
    if (models.empty()) {
      fail("{} holds no model to serve: expected a GGUF file, or {} and safetensors",
           name.repository, kConfig);
    }
    selection = {.metadata = {}, .weights = choose_gguf(name, models)};
  }
  require_all_parts(name, selection.weights);
  return selection;
}

Paths indexed_shards(const ModelName& name, const std::filesystem::path& snapshot,
                     const Paths& paths) {
  const std::string file = snapshot / kIndex;
  const std::set<std::string> known(paths.begin(), paths.end());
  const auto is_absent = [&](const std::string& shard) { return !known.contains(shard); };
  Paths shards = read_index(file);
  // Some converters copy the index of the checkpoint that they started from.
  if (Paths found = unindexed_shards(paths);
      !found.empty() && std::ranges::all_of(shards, is_absent)) {
    require_all_parts(name, found);
    return found;
  }
  if (const auto absent = std::ranges::find_if(shards, is_absent); absent != shards.end()) {
    fail("{} names '{}', which is not a file of the repository", file, excerpt(*absent));
  }
  return shards;
}

bool has_tokenizer(const std::filesystem::path& snapshot) {
  const auto has = [&](std::string_view file) { return std::filesystem::exists(snapshot / file); };
  return has("tokenizer_config.json") &&
         (has("tokenizer.json") || std::ranges::all_of(kOlderTokenizer, has));
}

}  // namespace headrace::hub
