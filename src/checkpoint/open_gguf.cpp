#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "checkpoint/binding.h"
#include "checkpoint/formats.h"
#include "checkpoint/gguf_config.h"
#include "checkpoint/gguf_types.h"
#include "checkpoint/head_dialect.h"
#include "checkpoint/head_files.h"
#include "checkpoint/sampling_defaults.h"

namespace headrace::checkpoint {
namespace {

text::GgufVocabulary read_vocabulary(const Metadata& keys) {
  using Strings = std::vector<std::string>;
  return {.source = keys.source(),
          .model = keys.get<std::string>("model"),
          .pre = keys.get<std::string>("pre", ""),
          .tokens = keys.get<Strings>("tokens"),
          .token_types = keys.get<std::vector<int>>("token_type", {}),
          .merges = keys.get<Strings>("merges", {}),
          .bos_token_id = keys.find<std::int64_t>("bos_token_id"),
          .eos_token_id = keys.find<std::int64_t>("eos_token_id"),
          .add_bos_token = keys.find<bool>("add_bos_token"),
          .add_eos_token = keys.find<bool>("add_eos_token")};
}

void read_text_parts(const Metadata& metadata, Checkpoint& checkpoint) {
  const Metadata keys = metadata.within("tokenizer.ggml");
  text::GgufVocabulary vocabulary = read_vocabulary(keys);
  const auto spelling = [&](std::optional<std::int64_t> id) {
    return id && *id >= 0 && *id < std::ssize(vocabulary.tokens) ? vocabulary.tokens[*id] : "";
  };
  checkpoint.bos_token = spelling(vocabulary.bos_token_id);
  checkpoint.eos_token = spelling(vocabulary.eos_token_id);
  checkpoint.tokenizer = text::make_tokenizer_spec(std::move(vocabulary));
  checkpoint.chat_template = metadata.find<std::string>("tokenizer.chat_template");

  for (const std::string_view key :
       {"eos_token_id", "eos_token_ids", "eot_token_id", "eom_token_id"}) {
    for (const int id : keys.get<std::vector<int>>(key, {})) checkpoint.stop_tokens.push_back(id);
  }
  checkpoint.declared_ends = checkpoint.stop_tokens;
  // A GGUF usually names one end token, where models have several.
  add_usual_stops(checkpoint);
}

// Llama 3's scaling, which a GGUF stores as its result.
Vector read_rope_divisors(TensorTable& table, const Rope& rope) {
  const std::string name = "rope_freqs.weight";
  const StoredTensor* tensor = table.find(name);
  if (tensor == nullptr) return {};
  Vector divisors = table.vector(name, {rope.dimensions / 2});
  constexpr float kLeast = 0.5F;
  if (const float least = std::ranges::min(divisors); least < kLeast) {
    tensor->reject(fmt::format("holds {}; expected divisors of {} or more", least, kLeast));
  }
  return divisors;
}

HeadLeads gather_head_leads(const std::filesystem::path& path, const Gguf& gguf,
                            const Config& config) {
  HeadLeads leads;
  leads.gguf = path;
  leads.declaring_key = find_head_declaration(gguf, config);
  std::ranges::copy_if(gguf.tensors, std::back_inserter(leads.tensors),
                       [&](const StoredTensor& tensor) {
                         return has_head_prefix(tensor.name) ||
                                block_of(tensor.name) >= std::ssize(config.architecture.layers);
                       });
  return leads;
}

}  // namespace

Checkpoint open_gguf(const std::filesystem::path& path) {
  Gguf gguf = read_gguf(path);
  const Config config = read_gguf_config(gguf);
  Checkpoint checkpoint;
  checkpoint.head_leads = gather_head_leads(path, gguf, config);
  const auto keys = gguf_keys(gguf.tensors, config.architecture.layers,
                              !checkpoint.head_leads.declaring_key.empty());
  TensorTable table(path.string(), supported_gguf_types(), std::move(gguf.tensors), keys);

  checkpoint.name = whole_stem(path);
  checkpoint.architecture = config.architecture;
  checkpoint.architecture.rope.divisors = read_rope_divisors(table, config.architecture.rope);
  checkpoint.tensors =
      bind_tensors(config, gguf_dialect(config.family), table, checkpoint.warnings);
  checkpoint.formats = "GGUF, " + table.summary();
  read_text_parts(gguf.metadata, checkpoint);
  checkpoint.sampling = read_sampling_defaults(gguf.metadata.within("general.sampling"));
  return checkpoint;
}

}  // namespace headrace::checkpoint
