// Reads a TokenizerSpec from the files that transformers saves.

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bitset>
#include <cctype>
#include <charconv>
#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "text/byte_alphabet.h"
#include "text/tokenizer_families.h"
#include "text/tokenizer_spec.h"

namespace headrace::text {
namespace {

namespace fs = std::filesystem;

// A value in a JSON file, which knows how to name itself in an error. A missing one is null.
class Value {
 public:
  Value(const Json& json, std::string_view file, std::string_view name)
      : json_(&json), file_(file), name_(name) {}

  bool is_null() const { return json_->is_null(); }
  const Json& json() const { return *json_; }

  // A member or element of this value, under the same name.
  Value part(const Json& json) const { return {json, file_, name_}; }

  Value operator[](const char* key) const {
    static const Json kMissing;
    if (!is_null() && !json_->is_object()) refuse("an object");
    const auto member = json_->find(key);
    return {member == json_->end() ? kMissing : *member, file_, key};
  }

  const std::string& string() const {
    if (!json_->is_string()) refuse("a string");
    return json_->get_ref<const std::string&>();
  }

  std::string_view string_or_empty() const { return is_null() ? std::string_view() : string(); }

  bool flag(bool if_null = false) const {
    if (is_null()) return if_null;
    if (!json_->is_boolean()) refuse("true or false");
    return json_->get<bool>();
  }

  Token id() const {
    if (!json_->is_number_unsigned() || json_->get<std::uint64_t>() >= kMaxTokens) {
      refuse(fmt::format("a token id below {}", kMaxTokens));
    }
    return json_->get<Token>();
  }

  const Json::array_t& elements() const {
    static const Json::array_t kNone;
    if (!is_null() && !json_->is_array()) refuse("an array");
    return is_null() ? kNone : json_->get_ref<const Json::array_t&>();
  }

  const Json::object_t& members() const {
    static const Json::object_t kNone;
    if (!is_null() && !json_->is_object()) refuse("an object");
    return is_null() ? kNone : json_->get_ref<const Json::object_t&>();
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail("{}: found {:.80} for {}, expected {}", file_, is_null() ? "nothing" : json_->dump(),
         name_, expected);
  }

  // The same value under a name that says more than its key.
  Value named(std::string_view name) const { return {*json_, file_, name}; }

 private:
  const Json* json_;
  std::string_view file_;
  std::string_view name_;
};

// A JSON file that need not exist.
class Document {
 public:
  explicit Document(const fs::path& path) : path_(path.string()) {
    // A link that points nowhere is an unfinished download, and gets read for its error.
    std::error_code ignored;
    if (fs::exists(fs::symlink_status(path, ignored))) json_ = read_json_file(path);
  }

  const std::string& path() const { return path_; }
  bool exists() const { return !json_.is_null(); }
  Value root() const { return {json_, path_, "the file's content"}; }
  Value operator[](const char* key) const { return root()[key]; }

 private:
  std::string path_;
  Json json_;
};

void read_tokens(const Value& vocabulary, TokenizerSpec& spec) {
  if (vocabulary.members().empty()) vocabulary.refuse("an object of tokens and their ids");
  spec.tokens.reserve(vocabulary.members().size());
  for (const auto& [token, id_json] : vocabulary.members()) {
    const std::size_t id = vocabulary.part(id_json).id();
    spec.tokens.resize(std::max(spec.tokens.size(), id + 1));
    if (!spec.tokens[id].empty()) fail("{}: two tokens have id {}", spec.source, id);
    spec.tokens[id] = token;
  }
}

void add_merge_line(std::string_view line, TokenizerSpec& spec) {
  if (!line.empty() && !line.starts_with("#version")) spec.merges.emplace_back(line);
}

void read_merges(const Value& merges, TokenizerSpec& spec) {
  spec.merges.reserve(merges.elements().size());
  for (const Json& merge : merges.elements()) {
    if (merge.is_array() && merge.size() == 2) {
      spec.merges.push_back(merges.part(merge[0]).string() + ' ' + merges.part(merge[1]).string());
    } else {
      add_merge_line(merges.part(merge).string(), spec);
    }
  }
}

void read_merges_file(const fs::path& path, TokenizerSpec& spec) {
  const std::string text = read_text_file(path);
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
    add_merge_line(std::string_view(text).substr(begin, end - begin), spec);
    begin = end + 1;
  }
}

bool has_every_byte(const TokenizerSpec& spec) {
  std::bitset<256> found;
  for (const std::string& token : spec.tokens) {
    std::string bytes;
    if (append_spelled_bytes(token, bytes) && bytes.size() == 1) {
      found.set(static_cast<unsigned char>(bytes[0]));
    }
  }
  return found.all();
}

void read_model(const Value& model, TokenizerSpec& spec) {
  const Value type = model["type"].named("the model's type");
  // The oldest files have no type.
  if (type.is_null() ? model["merges"].is_null() : type.string() != "BPE") type.refuse("BPE");
  if (model["byte_fallback"].flag()) {
    model["byte_fallback"].refuse("false: SentencePiece-style BPE is not supported");
  }
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].string_or_empty().empty()) model[key].refuse("none");
  }
  if (!model["dropout"].is_null() && model["dropout"].json() != 0) model["dropout"].refuse("none");
  spec.ignore_merges = model["ignore_merges"].flag();
  read_tokens(model["vocab"], spec);
  read_merges(model["merges"], spec);
}

// The steps of a normaliser, pre-tokeniser or post-processor, with Sequences flattened.
std::vector<Value> steps_of(const Value& stage, const char* sequence_key) {
  if (stage.is_null()) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<Value> steps;
  for (const Json& inner : stage[sequence_key].elements()) {
    for (const Value& step : steps_of(stage.part(inner), sequence_key)) steps.push_back(step);
  }
  return steps;
}

void read_normalizer(const Value& normalizer, TokenizerSpec& spec) {
  for (const Value& step : steps_of(normalizer, "normalizers")) {
    if (step["type"].string() != "NFC") step["type"].named("the normalizer").refuse("NFC or none");
    spec.nfc = true;
  }
}

std::string split_pattern(const Value& split) {
  if (split["behavior"].string() != "Isolated") split["behavior"].refuse("Isolated");
  const Value pattern = split["pattern"];
  if (pattern["String"].is_null()) return pattern["Regex"].string();
  std::string escaped;
  for (const char byte : pattern["String"].string()) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) escaped += '\\';
    escaped += byte;
  }
  return escaped;
}

void read_pre_tokenizer(const Value& pre_tokenizer, TokenizerSpec& spec) {
  const std::vector<Value> steps = steps_of(pre_tokenizer, "pretokenizers");
  if (steps.empty()) pre_tokenizer.refuse("ByteLevel");
  for (const Value& step : steps) {
    const Value type = step["type"].named("a pre-tokeniser step");
    if (&step == &steps.back()) {
      if (type.string() != "ByteLevel") type.refuse("ByteLevel as the last");
      if (step["use_regex"].flag(true)) spec.split_patterns.emplace_back(kGpt2Pattern);
    } else if (type.string() == "Split") {
      spec.split_patterns.push_back(split_pattern(step));
    } else if (type.string() == "Digits") {
      spec.split_patterns.push_back(
          fmt::format("{}{}", kDigitPattern, step["individual_digits"].flag() ? "" : "+"));
    } else {
      type.refuse("Split or Digits before the last");
    }
  }
}

void read_post_processor(const Value& post_processor, TokenizerSpec& spec) {
  for (const Value& step : steps_of(post_processor, "processors")) {
    const Value type = step["type"].named("the post-processor");
    if (type.string() == "ByteLevel") continue;
    if (type.string() != "TemplateProcessing") type.refuse("ByteLevel or TemplateProcessing");
    std::vector<Token> prefix;
    std::vector<Token>* side = &prefix;
    for (const Json& item : step["single"].elements()) {
      const Value special = step.part(item)["SpecialToken"];
      if (special.is_null()) {
        side = &spec.suffix;
        continue;
      }
      const Value ids = step["special_tokens"][special["id"].string().c_str()]["ids"];
      if (ids.is_null()) special.refuse("one of the post-processor's special_tokens");
      for (const Json& id : ids.elements()) side->push_back(ids.part(id).id());
    }
    spec.prefix.insert(spec.prefix.begin(), prefix.begin(), prefix.end());
  }
}

// Where a model's tokenizer has a class of its own, transformers takes only the vocabulary from
// tokenizer.json and prepares the text as the class says. Re-saved files do differ from it.
const TokenizerFamily* family_of_class(const Document& model_config, const Document& config) {
  const std::string_view model_type = model_config["model_type"].string_or_empty();
  if (model_type.starts_with("qwen3_5") && model_type != "qwen3_5_text") return &kQwen35Family;
  if (model_type == "qwen2") return &kQwen2Family;

  std::string_view name = config["tokenizer_class"].string_or_empty();
  if (name.empty()) name = model_config["tokenizer_class"].string_or_empty();
  if (name.ends_with("Fast")) name.remove_suffix(4);
  const auto is = [&](std::string_view class_name, std::string_view default_for) {
    return name.empty() ? model_type == default_for : name == class_name;
  };
  if (is("Qwen3_5Tokenizer", "qwen3_5_text")) return &kQwen35Family;
  if (is("Qwen2Tokenizer", "qwen3")) return &kQwen2Family;
  if (is("GPT2Tokenizer", "gpt2")) return &kGpt2Family;
  return nullptr;
}

void read_tokenizer_json(const Document& file, const TokenizerFamily* family, TokenizerSpec& spec) {
  spec.source = file.path();
  read_model(file["model"], spec);
  read_normalizer(file["normalizer"], spec);
  read_pre_tokenizer(file["pre_tokenizer"], spec);
  read_post_processor(file["post_processor"], spec);
  if (family != nullptr) return;

  const Value prefix_space =
      steps_of(file["pre_tokenizer"], "pretokenizers").back()["add_prefix_space"];
  if (prefix_space.flag()) prefix_space.refuse("false");
  const Value unknown = file["model"]["unk_token"];
  if (!unknown.is_null() && !has_every_byte(spec)) unknown.refuse("a token for every byte instead");
}

void read_vocabulary_files(const fs::path& folder, const TokenizerFamily* family,
                           TokenizerSpec& spec) {
  const Document vocabulary(folder / "vocab.json");
  if (!vocabulary.exists()) {
    std::error_code ignored;
    const bool sentencepiece = fs::exists(folder / "tokenizer.model", ignored);
    fail("{}: expected tokenizer.json, or vocab.json and merges.txt{}", folder.string(),
         sentencepiece ? "; tokenizer.model (SentencePiece) is not supported" : "");
  }
  if (family == nullptr) {
    fail(
        "{}: without tokenizer.json, expected a Qwen or GPT-2 tokenizer_class in "
        "tokenizer_config.json",
        folder.string());
  }
  spec.source = vocabulary.path();
  read_tokens(vocabulary.root(), spec);
  read_merges_file(folder / "merges.txt", spec);
}

AddedToken added_token(Token id, const Value& entry) {
  const bool special = entry["special"].flag();
  return {.id = id,
          .spelling = entry["content"].string(),
          .special = special,
          .lstrip = entry["lstrip"].flag(),
          .rstrip = entry["rstrip"].flag(),
          .single_word = entry["single_word"].flag(),
          .normalized = entry["normalized"].flag(!special)};
}

// Each file's list may lack tokens that another has. The later file wins on an id.
void read_added_tokens(const Document& legacy, const Document& file, const Document& config,
                       TokenizerSpec& spec) {
  std::map<Token, AddedToken> by_id;
  for (const auto& [spelling, id_json] : legacy.root().members()) {
    const Token id = legacy.root().part(id_json).id();
    by_id[id] = {.id = id, .spelling = spelling, .normalized = true};
  }
  const Value listed = file["added_tokens"];
  for (const Json& entry : listed.elements()) {
    const Token id = listed.part(entry)["id"].id();
    by_id[id] = added_token(id, listed.part(entry));
  }
  const Value decoder = config["added_tokens_decoder"];
  for (const auto& [key, entry] : decoder.members()) {
    Token id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) {
      decoder.part(Json(key)).refuse("a token id as each key");
    }
    by_id[id] = added_token(id, decoder.part(entry));
  }
  for (auto& [id, token] : by_id) spec.added_tokens.push_back(std::move(token));
}

// A token with a role is given as its spelling, or as an object that holds it.
std::string_view spelling_of(const Value& named) {
  return named.json().is_object() ? named["content"].string() : named.string_or_empty();
}

void collect_roles(const Document& config, std::vector<std::string_view>& spellings) {
  for (const char* key : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                          "cls_token", "mask_token"}) {
    spellings.push_back(spelling_of(config[key]));
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    // A list, or an object keyed by role.
    for (const Json& named : config[key].json()) {
      spellings.push_back(spelling_of(config[key].part(named)));
    }
  }
}

// A token that has a role is an added, special token even if no list says so.
void make_special(const std::vector<std::string_view>& spellings, TokenizerSpec& spec) {
  std::unordered_map<std::string_view, bool> is_added;
  for (const std::string_view spelling : spellings) {
    if (!spelling.empty()) is_added[spelling] = false;
  }
  for (AddedToken& token : spec.added_tokens) {
    const auto named = is_added.find(token.spelling);
    if (named != is_added.end()) token.special = named->second = true;
  }
  for (std::size_t id = 0; id < spec.tokens.size(); ++id) {
    const auto named = is_added.find(spec.tokens[id]);
    if (named == is_added.end() || named->second) continue;
    spec.added_tokens.push_back(
        {.id = static_cast<Token>(id), .spelling = spec.tokens[id], .special = true});
  }
}

Token id_of_role(const Value& named, const TokenizerSpec& spec) {
  const auto token =
      std::ranges::find(spec.added_tokens, spelling_of(named), &AddedToken::spelling);
  if (token == spec.added_tokens.end()) named.refuse("a token to add to every text");
  return token->id;
}

}  // namespace

TokenizerSpec read_tokenizer_spec(const fs::path& folder) {
  const Document config(folder / "tokenizer_config.json");
  const Document file(folder / "tokenizer.json");
  const TokenizerFamily* family = family_of_class(Document(folder / "config.json"), config);

  TokenizerSpec spec;
  if (file.exists()) {
    read_tokenizer_json(file, family, spec);
  } else {
    read_vocabulary_files(folder, family, spec);
  }
  if (family != nullptr) {
    if (config["add_prefix_space"].flag()) config["add_prefix_space"].refuse("false");
    family->apply_to(spec);
  }

  read_added_tokens(Document(folder / "added_tokens.json"), file, config, spec);
  const Document role_map(folder / "special_tokens_map.json");
  std::vector<std::string_view> roles;
  // The classes' default for the roles that the files leave out.
  if (family != nullptr) roles.emplace_back("<|endoftext|>");
  collect_roles(config, roles);
  collect_roles(role_map, roles);
  make_special(roles, spec);

  // With a tokenizer.json, its post-processor alone decides.
  if (!file.exists()) {
    if (config["add_bos_token"].flag()) spec.prefix = {id_of_role(config["bos_token"], spec)};
    if (config["add_eos_token"].flag()) spec.suffix = {id_of_role(config["eos_token"], spec)};
  }
  return spec;
}

}  // namespace headrace::text
