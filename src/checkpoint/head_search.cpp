#include "checkpoint/head_search.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "checkpoint/draft_head.h"
#include "checkpoint/files.h"
#include "checkpoint/head_files.h"
#include "checkpoint/hf_config.h"
#include "checkpoint/safetensors.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;
using Claim = HeadPlace::Claim;
using Words = std::set<std::string>;

// A folder may hold a hundred models, and each header takes tens of milliseconds.
constexpr int kMaxUnlikelyNeighbours = 4;

// A file, or the numbered parts of one.
struct Neighbour {
  std::vector<fs::path> files;
  Words words;
  bool named_as_head = false;

  bool is_gguf() const { return files.front().extension() == ".gguf"; }
};

bool is_folder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

// A folder that cannot be listed shows no head.
std::vector<fs::path> visible_files(const fs::path& folder, std::string_view extension) {
  try {
    return list_files(folder, extension);
  } catch (const Error&) {
    return {};
  }
}

void add_neighbours(const fs::path& folder, bool for_heads, std::vector<Neighbour>& neighbours) {
  for (const std::string_view extension : {".safetensors", ".gguf"}) {
    std::map<std::string, std::vector<fs::path>> wholes;
    for (const fs::path& file : visible_files(folder, extension)) {
      std::vector<fs::path>& parts = wholes[whole_stem(file)];
      // Any part of a GGUF brings the others.
      if (parts.empty() || extension != ".gguf") parts.push_back(file);
    }
    for (const auto& [stem, parts] : wholes) {
      if (is_named_as_accessory(parts.front())) continue;
      neighbours.push_back({.files = parts,
                            .words = model_words(parts.front()),
                            .named_as_head = for_heads || is_named_as_head(parts.front())});
    }
  }
}

// Those whose names share most with the model's come first, and other models' last.
std::vector<Neighbour> list_neighbours(const fs::path& folder, const Words& model) {
  std::vector<Neighbour> neighbours;
  add_neighbours(folder, /*for_heads=*/false, neighbours);
  for (const char* name : {"mtp", "MTP"}) add_neighbours(folder / name, true, neighbours);
  add_neighbours(folder / "optiq", /*for_heads=*/false, neighbours);
  const auto rank = [&](const Neighbour& neighbour) {
    const bool ours = std::ranges::includes(model, neighbour.words);
    return std::tuple(!ours, !neighbour.named_as_head, ours ? -std::ssize(neighbour.words) : 0,
                      neighbour.is_gguf(), neighbour.files.front());
  };
  std::ranges::sort(neighbours, {}, rank);
  return neighbours;
}

void add_configured(const Metadata& config, const fs::path& folder, HeadSearch& search) {
  for (const std::string_view key : {"mlx_lm_extra_tensors.mtp_file", "mtp_file"}) {
    const auto name = config.get<std::string>(key, "");
    if (name.empty()) continue;
    if (!stays_inside(name)) config.reject(key, "a file inside the model's folder");
    search.places.push_back({.files = {folder / name}});
  }
  for (const Metadata& settings : {config, text_settings(config)}) {
    for (const std::string_view key : {"mtp_num_hidden_layers", "num_nextn_predict_layers"}) {
      if (settings.get(key, 0) > 0) search.declaration = config.source() + ": " + std::string(key);
    }
  }
}

// Bad settings do not end the search: a sound head may lie beside them.
void consult(HeadSearch& search, const std::function<void()>& read_settings) {
  try {
    read_settings();
  } catch (const Error& error) {
    if (search.fault.empty()) search.fault = error.what();
  }
}

void consult_config(const fs::path& folder, HeadSearch& search) {
  consult(search, [&] {
    add_configured(read_optional_json_metadata(folder / "config.json"), folder, search);
  });
}

Claim claim_by_name(const Neighbour& neighbour) {
  return neighbour.named_as_head ? Claim::certain : Claim::if_found;
}

HeadSearch search_model_folder(const fs::path& folder, const Checkpoint& checkpoint) {
  const HeadLeads& leads = checkpoint.head_leads;
  HeadSearch search;
  consult_config(folder, search);
  for (Neighbour& neighbour : list_neighbours(folder, {})) {
    const Claim claim = claim_by_name(neighbour);
    const bool head_alone = neighbour.is_gguf();
    std::erase_if(neighbour.files, [&](const fs::path& file) {
      return std::ranges::count(leads.model_files, file) > 0;
    });
    if (neighbour.files.empty()) continue;
    search.places.push_back({.files = neighbour.files, .claim = claim, .head_alone = head_alone});
  }
  return search;
}

// Repositories keep the parts of a large file in a folder such as UD-Q8_K_XL/, and their heads
// above.
void add_heads_above(const fs::path& gguf, const Words& model, HeadSearch& search) {
  std::error_code ignored;
  const fs::path folder = fs::absolute(gguf, ignored).lexically_normal().parent_path();
  if (!names_an_encoding(folder) || !std::ranges::includes(model, model_words(folder))) return;
  for (const Neighbour& neighbour : list_neighbours(folder.parent_path(), model)) {
    if (!neighbour.named_as_head || !std::ranges::includes(model, neighbour.words)) continue;
    search.places.push_back({.files = neighbour.files,
                             .claim = neighbour.words.empty() ? Claim::none : Claim::certain,
                             .head_alone = neighbour.is_gguf()});
  }
}

HeadSearch search_beside_gguf(const fs::path& gguf) {
  const fs::path folder = folder_of(gguf);
  const Words words = model_words(gguf);
  std::vector<Neighbour> neighbours = list_neighbours(folder, words);
  std::erase_if(neighbours, [&](const Neighbour& neighbour) {
    const fs::path& file = neighbour.files.front();
    return neighbour.is_gguf() && file.parent_path() == folder &&
           whole_stem(file) == whole_stem(gguf);
  });
  const bool shared_folder = std::ranges::any_of(neighbours, [&](const Neighbour& neighbour) {
    return neighbour.is_gguf() && !neighbour.named_as_head && neighbour.words != words;
  });

  HeadSearch search;
  if (const fs::path fetched = fetched_head_path(gguf); is_present(fetched)) {
    search.places.push_back({.files = {fetched}});
  }
  // A config.json beside a GGUF may name a head, but neither its promises nor its faults are the
  // GGUF's.
  HeadSearch configured;
  if (!shared_folder) consult_config(folder, configured);
  for (HeadPlace& place : configured.places) {
    search.places.push_back({.files = std::move(place.files), .claim = Claim::if_found});
  }

  int unlikely = 0;
  for (const Neighbour& neighbour : neighbours) {
    if (!neighbour.named_as_head && ++unlikely > kMaxUnlikelyNeighbours) continue;
    const bool ours = !shared_folder ||
                      (!neighbour.words.empty() && std::ranges::includes(words, neighbour.words));
    search.places.push_back({.files = neighbour.files,
                             .claim = ours ? claim_by_name(neighbour) : Claim::none,
                             .head_alone = neighbour.is_gguf()});
  }
  add_heads_above(gguf, words, search);
  return search;
}

// A shard brings those numbered with it, as a head may lie across two.
std::vector<fs::path> with_other_parts(const fs::path& file) {
  std::vector<fs::path> parts = {file};
  if (file.extension() != ".safetensors" || whole_stem(file) == file.stem()) return parts;
  for (const fs::path& other : visible_files(folder_of(file), ".safetensors")) {
    const bool numbered = whole_stem(other) != other.stem();
    if (numbered && whole_stem(other) == whole_stem(file) && other.filename() != file.filename()) {
      parts.push_back(other);
    }
  }
  return parts;
}

}  // namespace

HeadSearch search_beside(const fs::path& model, const Checkpoint& checkpoint) {
  const HeadLeads& leads = checkpoint.head_leads;
  if (leads.gguf.empty()) return search_model_folder(model, checkpoint);
  HeadSearch search = search_beside_gguf(leads.gguf);
  if (!leads.declaring_key.empty()) {
    search.declaration = leads.gguf.string() + ": " + leads.declaring_key;
  }
  return search;
}

HeadSearch search_given(const fs::path& path, const Checkpoint& checkpoint) {
  HeadSearch search;
  if (!is_folder(path)) {
    search.places.push_back({.files = with_other_parts(path)});
    return search;
  }
  consult(search, [&] {
    std::vector<fs::path> shards = find_indexed_head(path);
    if (!shards.empty()) search.places.push_back({.files = std::move(shards)});
  });
  consult_config(path, search);
  for (const Neighbour& neighbour : list_neighbours(path, model_words(checkpoint.name))) {
    search.places.push_back({.files = neighbour.files});
  }
  return search;
}

// The name is one that no repository uses, so that fetching replaces no file of the model's.
fs::path fetched_head_path(const fs::path& model) {
  if (is_folder(model)) return model / "mtp-fetched.safetensors";
  return model.parent_path() / (whole_stem(model) + ".mtp.safetensors");
}

}  // namespace headrace::checkpoint
