#include "checkpoint/draft_head.h"

#include <algorithm>
#include <iterator>
#include <system_error>
#include <utility>
#include <vector>

#include "base/error.h"
#include "checkpoint/binding.h"
#include "checkpoint/files.h"
#include "checkpoint/gguf_types.h"
#include "checkpoint/head_audit.h"
#include "checkpoint/head_dialect.h"
#include "checkpoint/head_files.h"
#include "checkpoint/head_norms.h"
#include "checkpoint/head_search.h"
#include "checkpoint/safetensors.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;
using Claim = HeadPlace::Claim;
using Norms = DraftHeadOptions::Norms;

// What the files of one place hold. A file that cannot be read matters only if the head needs it.
struct Contents {
  std::vector<StoredTensor> tensors;
  std::string unreadable;
  Norms usual_norms = Norms::detect;

  void add(const std::vector<fs::path>& files) {
    for (const fs::path& file : files) {
      try {
        std::ranges::move(read_tensors(file), std::back_inserter(tensors));
      } catch (const Error& error) {
        if (unreadable.empty()) unreadable = error.what();
      }
    }
  }
};

// A side file of its own name may have been made by anyone, even if the index lists it.
Contents bundled_contents(const HeadLeads& leads) {
  Contents contents{.tensors = leads.tensors, .unreadable = {}};
  contents.add(leads.head_shards);
  if (leads.raw_norms && std::ranges::none_of(leads.head_shards, is_named_as_head)) {
    contents.usual_norms = Norms::raw;
  }
  return contents;
}

// Only GPTQ and AWQ need a config. It is the one beside the head, or above a folder such as mtp/.
Packing packing_of(const std::vector<StoredTensor>& tensors) {
  const auto packed = std::ranges::find_if(
      tensors, [](const StoredTensor& tensor) { return tensor.name.ends_with(".qweight"); });
  if (packed == tensors.end()) return {};
  fs::path folder = packed->file->path().parent_path();
  const bool nested = folder.filename() == "mtp" || folder.filename() == "MTP";
  if (nested && !is_present(folder / "config.json")) folder = folder.parent_path();
  Packing packing = read_packing(read_optional_json_metadata(folder / "config.json"), folder);
  packing.rotated = false;  // ParoQuant's converter writes no head, so this one is another's work.
  return packing;
}

DraftHead with_problem(std::string problem) {
  return {.tensors = {}, .description = {}, .problem = std::move(problem)};
}

class Finder {
 public:
  Finder(const Checkpoint& checkpoint, const Family& family, Norms norms)
      : checkpoint_(checkpoint),
        config_{.family = family, .architecture = checkpoint.architecture},
        norms_(norms) {}

  // The first head that is sound. Failing that, the first fault in one that is this model's.
  DraftHead first_of(const HeadSearch& search, std::string problem) const {
    for (const HeadPlace& place : search.places) {
      Contents contents;
      contents.add(place.files);
      if (place.head_alone && contents.unreadable.empty() && !is_head_alone(contents.tensors)) {
        continue;
      }
      DraftHead head = examine(std::move(contents), place.claim);
      if (head.tensors) return head;
      if (problem.empty()) problem = std::move(head.problem);
    }
    return with_problem(problem.empty() ? search.fault : problem);
  }

  DraftHead examine(Contents contents, Claim claim) const {
    const std::optional<HeadDialect> dialect = find_head_dialect(contents.tensors);
    if (!dialect) return with_problem(claim == Claim::certain ? contents.unreadable : "");
    std::erase_if(contents.tensors,
                  [&](const StoredTensor& tensor) { return !dialect->keys(tensor.name); });
    try {
      return bind(contents.tensors, *dialect,
                  dialect->names.converted ? Norms::shifted : contents.usual_norms);
    } catch (const Error& error) {
      if (claim == Claim::none) return {};
      return with_problem(contents.unreadable.empty() ? error.what() : contents.unreadable);
    }
  }

 private:
  // A tensor left over is no fault here, as it is in a model: it cannot change a reply.
  DraftHead bind(const std::vector<StoredTensor>& tensors, const HeadDialect& dialect,
                 Norms usual) const {
    const std::string source = name_files(tensors);
    TensorTable table(
        source, dialect.names.converted ? supported_gguf_types() : std::string(kSafetensorsTypes),
        tensors, dialect.keys, packing_of(tensors));
    DraftHeadTensors head = bind_draft_head(config_, dialect, table, [&](const StoredTensor& norm) {
      if (is_trained()) norm.reject("holds only zeros; expected trained weights");
    });
    audit_matrices(head, tensors);
    const std::string verdicts = settle_norms(head, checkpoint_.tensors, norms_, usual);
    return {.tensors = std::move(head),
            .description = fmt::format("{}, {}; {}", source, table.summary(), verdicts),
            .problem = {},
            .stored = tensors};
  }

  // Raw norms are all zeros before training.
  bool is_trained() const {
    return std::ranges::any_of(checkpoint_.tensors.final_norm,
                               [](float gain) { return gain != 1; });
  }

  const Checkpoint& checkpoint_;
  Config config_;
  Norms norms_;
};

DraftHead find_given(const Finder& finder, const fs::path& path, const Checkpoint& checkpoint) {
  DraftHead head = finder.first_of(search_given(path, checkpoint), "");
  if (head.tensors || !head.problem.empty()) return head;
  return with_problem(
      fmt::format("{}: expected a draft head, found no tensor such as mtp.fc.weight or "
                  "blk.N.nextn.eh_proj.weight",
                  path.string()));
}

DraftHead find_own(const Finder& finder, const fs::path& model, const Checkpoint& checkpoint) {
  DraftHead head = finder.examine(bundled_contents(checkpoint.head_leads), Claim::certain);
  if (head.tensors) return head;
  const HeadSearch search = search_beside(model, checkpoint);
  head = finder.first_of(search, head.problem);
  if (head.tensors || !head.problem.empty() || search.declaration.empty()) return head;
  head.problem = search.declaration +
                 " declares a draft head, but its tensors are missing from the model and from the "
                 "files beside it";
  head.absent = true;
  return head;
}

}  // namespace

DraftHead find_draft_head(const fs::path& model, const Checkpoint& checkpoint,
                          const DraftHeadOptions& options) {
  const bool given = !options.path.empty();
  if (std::error_code error; given && !fs::exists(options.path, error)) {
    fail("{}: expected a draft head's file or folder: {}", options.path.string(),
         error ? error.message() : "No such file or directory");
  }
  const std::string& name = checkpoint.architecture.family;
  const auto* family = std::ranges::find(kFamilies, name, &Family::name);
  if (family == kFamilies.end() || !family->hybrid) {
    if (!given) return {};
    return with_problem(fmt::format("{}: only Qwen3.5 and 3.6 models take a draft head, not {}",
                                    options.path.string(), name));
  }
  const Finder finder(checkpoint, *family, options.norms);
  return given ? find_given(finder, options.path, checkpoint) : find_own(finder, model, checkpoint);
}

}  // namespace headrace::checkpoint
