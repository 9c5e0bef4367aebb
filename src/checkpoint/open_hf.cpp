#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "base/file.h"
#include "checkpoint/binding.h"
#include "checkpoint/files.h"
#include "checkpoint/formats.h"
#include "checkpoint/head_dialect.h"
#include "checkpoint/hf_config.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/sampling_defaults.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;

// The setting is the source itself, or a list of named sources.
std::optional<std::string> find_template(const Metadata& settings) {
  constexpr std::string_view kKey = "chat_template";
  if (!settings.is_nested(kKey)) return settings.find<std::string>(kKey);
  const Metadata list = settings.within(kKey);
  for (int i = 0; list.has(std::to_string(i)); ++i) {
    const Metadata entry = list.within(std::to_string(i));
    if (entry.get<std::string>("name") == "default") return entry.get<std::string>("template");
  }
  return list.find<std::string>("default");
}

std::optional<std::string> read_template(const fs::path& folder, const Metadata& tokenizer_config) {
  const fs::path jinja = folder / "chat_template.jinja";
  if (is_present(jinja)) return read_text_file(jinja);
  auto source = find_template(read_optional_json_metadata(folder / "chat_template.json"));
  return source ? source : find_template(tokenizer_config);
}

// A special token is saved as its spelling, or as an object that holds it.
std::optional<std::string> find_spelling(const Metadata& settings, std::string_view key) {
  if (settings.is_nested(key)) return settings.within(key).find<std::string>("content");
  return settings.find<std::string>(key);
}

void read_text_parts(const fs::path& folder, Checkpoint& checkpoint) {
  const Metadata settings = read_optional_json_metadata(folder / "tokenizer_config.json");
  const Metadata older = read_optional_json_metadata(folder / "special_tokens_map.json");
  const auto spelling = [&](std::string_view key) {
    return find_spelling(settings.has(key) ? settings : older, key).value_or("");
  };
  checkpoint.tokenizer = text::read_tokenizer_spec(folder);
  checkpoint.chat_template = read_template(folder, settings);
  checkpoint.bos_token = spelling("bos_token");
  checkpoint.eos_token = spelling("eos_token");
  for (const text::AddedToken& token : checkpoint.tokenizer.added_tokens) {
    if (token.spelling == checkpoint.eos_token) checkpoint.stop_tokens.push_back(token.id);
  }
}

HeadLeads gather_head_leads(const Shards& shards, const std::vector<StoredTensor>& tensors) {
  HeadLeads leads;
  std::ranges::copy_if(tensors, std::back_inserter(leads.tensors), has_head_prefix,
                       &StoredTensor::name);
  leads.head_shards = leads.model_files = shards.head;
  std::ranges::copy(shards.model, std::back_inserter(leads.model_files));
  return leads;
}

// A fine-tune with an outer type of its own may put any modules beside the text model.
void drop_wrapper(const Metadata& config_json, const Family& family,
                  std::vector<StoredTensor>& tensors) {
  const auto is_wrapped = [](const StoredTensor& tensor) {
    return tensor.name.find("language_model.") != std::string::npos;
  };
  const auto type = config_json.get<std::string>("model_type", std::string(family.name));
  if (type.starts_with(family.name) || std::ranges::none_of(tensors, is_wrapped)) return;
  const Dialect names = hf_dialect();
  const std::array roots = {names.embedding, names.layers, names.final_norm, names.head};
  std::erase_if(tensors, [&](const StoredTensor& tensor) {
    const std::string_view name = without_model_prefixes(tensor.name);
    return !is_wrapped(tensor) && std::ranges::count(roots, name.substr(0, name.find('.'))) == 0;
  });
}

// A dequantised model may still have its quantiser's file beside it.
Packing find_packing(const Metadata& config_json, const fs::path& folder,
                     const std::vector<StoredTensor>& tensors) {
  const auto is_plain = [](const StoredTensor& tensor) { return tensor.codec.has_value(); };
  const bool declared = config_json.has("quantization_config") ||
                        text_settings(config_json).has("quantization_config");
  if (!declared && std::ranges::all_of(tensors, is_plain)) return {};
  return read_packing(config_json, folder);
}

}  // namespace

Checkpoint open_hf(const fs::path& folder) {
  const Metadata config_json = read_json_metadata(folder / "config.json");
  const Config config = read_hf_config(config_json);
  const Shards shards = find_shards(folder);
  require_shards(shards.model);
  std::vector<StoredTensor> tensors;
  for (const fs::path& path : shards.model) {
    std::ranges::move(read_safetensors(path), std::back_inserter(tensors));
  }
  const Packing packing = find_packing(config_json, folder, tensors);

  Checkpoint checkpoint;
  checkpoint.head_leads = gather_head_leads(shards, tensors);
  drop_wrapper(config_json, config.family, tensors);
  const std::string source = tensors.empty() ? folder.string() : name_files(tensors);
  TensorTable table(source, std::string(kSafetensorsTypes), std::move(tensors), hf_keys(), packing);
  checkpoint.name = display_name(folder);
  checkpoint.architecture = config.architecture;
  checkpoint.tensors = bind_tensors(config, hf_dialect(), table, checkpoint.warnings);
  checkpoint.head_leads.raw_norms = has_raw_layout(config, hf_dialect(), table);
  checkpoint.formats = "safetensors, " + table.summary();
  read_text_parts(folder, checkpoint);

  const fs::path generation_path = folder / "generation_config.json";
  const Metadata generation = is_present(generation_path) ? read_json_metadata(generation_path)
                                                          : config_json.within("generation_config");
  checkpoint.sampling = read_sampling_defaults(generation);
  for (const Metadata& settings : {generation, config_json, text_settings(config_json)}) {
    for (const int id : settings.get<std::vector<int>>("eos_token_id", {})) {
      checkpoint.stop_tokens.push_back(id);
    }
  }
  checkpoint.declared_ends = generation.get("eos_token_id", checkpoint.stop_tokens);
  if (!generation.has("eos_token_id")) add_usual_stops(checkpoint);
  return checkpoint;
}

}  // namespace headrace::checkpoint
