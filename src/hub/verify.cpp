#include "hub/verify.h"

#include <algorithm>
#include <optional>
#include <sstream>
#include <string>
#include <system_error>
#include <utility>

#include "base/file.h"
#include "base/log.h"
#include "checkpoint/files.h"
#include "hub/ascii.h"
#include "hub/digest.h"
#include "hub/names.h"
#include "hub/remote.h"
#include "hub/selection.h"
#include "hub/stores.h"

namespace headrace::hub {
namespace {

namespace fs = std::filesystem;
using checkpoint::Fault;
using checkpoint::Severity;

// A file's own link is kept, as it bears the name.
fs::path locate(const fs::path& path) {
  const fs::path whole = fs::absolute(path);
  std::error_code ignored;
  if (fs::is_directory(whole, ignored)) return fs::weakly_canonical(whole, ignored);
  return fs::weakly_canonical(whole.parent_path(), ignored) / whole.filename();
}

struct Origin {
  std::string repository;
  std::string commit = {};  // Empty if it is not known.
};

Origin find_origin(const fs::path& model) {
  for (fs::path folder = locate(model); folder.has_relative_path(); folder = folder.parent_path()) {
    const std::string name = checkpoint::display_name(folder);
    if (is_commit(folder.filename().native()) && parse_model_name(name))
      return {name, folder.filename()};
  }
  for (const fs::path& store : lm_studio_folders()) {
    const fs::path below = fs::absolute(model).lexically_normal().lexically_relative(store);
    if (std::distance(below.begin(), below.end()) < 2) continue;
    const std::string name = *below.begin() / *std::next(below.begin());
    if (parse_model_name(name)) return {name};
  }
  return {};
}

// `hf download --local-dir` keeps a note on each file: its commit, its etag and a time.
std::optional<std::string> hash_in_notes(const fs::path& file) {
  for (fs::path folder = file.parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    const fs::path note = folder / ".cache/huggingface/download" /
                          file.lexically_relative(folder).concat(".metadata");
    if (std::error_code ignored; !fs::is_regular_file(note, ignored)) continue;
    std::string commit;
    std::string etag;
    std::istringstream(read_text_file(note)) >> commit >> etag;
    if (is_etag(etag)) return etag;
  }
  return std::nullopt;
}

// A revision of a repository, which is asked only once it is needed.
class Listing {
 public:
  Listing(std::string repository, std::string revision)
      : repository_(std::move(repository)), revision_(std::move(revision)) {}

  // Why the hub could not be asked, if that is so.
  const std::string& problem() const { return problem_; }

  std::optional<std::string> hash_of(const fs::path& file) try {
    if (repository_.empty() || !problem_.empty()) return std::nullopt;
    if (!remote_) paths_ = remote_.emplace(repository_, revision_).list();
    const std::string path = find_path(file);
    return path.empty() ? std::nullopt : std::optional(remote_->describe(path).etag);
  } catch (const Error& error) {
    problem_ = error.what();
    return std::nullopt;
  }

 private:
  // The longest that the file's own path ends with, or else the only one with its name.
  std::string find_path(const fs::path& file) const {
    std::string longest;
    Paths namesakes;
    for (const std::string& path : paths_) {
      if (file.native().ends_with("/" + path) && path.size() > longest.size()) longest = path;
      if (fs::path(path).filename() == file.filename()) namesakes.push_back(path);
    }
    return longest.empty() && namesakes.size() == 1 ? namesakes.front() : longest;
  }

  std::string repository_;
  std::string revision_;
  std::optional<Remote> remote_;
  Paths paths_;
  std::string problem_;
};

class Verifier {
 public:
  Verifier(Origin origin, bool trust_records)
      : origin_(std::move(origin)),
        trust_records_(trust_records),
        own_(origin_.repository, origin_.commit),
        newest_(origin_.repository, std::string(kMainBranch)) {}

  void check(const fs::path& file) {
    const fs::path place = locate(file);
    std::optional<std::string> expected = trust_records_ ? hash_in_name(place) : std::nullopt;
    if (!expected && trust_records_) expected = hash_in_notes(place);
    if (!expected && !origin_.commit.empty()) expected = own_.hash_of(place);
    const std::optional<std::string> newest = newest_.hash_of(place);
    if (!expected && !newest) {
      unknown_.push_back(file.filename());
      return;
    }
    if (expected && newest && expected != newest) renewed_.push_back(file.filename());
    const std::string wanted = expected ? *expected : *newest;
    const std::string found = hash_like(wanted, file, file.filename());
    if (found == wanted) {
      ++result_.matching;
      return;
    }
    add(Fault::hash_mismatch, Severity::error,
        fmt::format(
            "{}: the file {}: expected the hash {}, found {}", file.string(),
            expected ? "is damaged, or was changed here" : "is damaged, or is from an older upload",
            wanted, found));
    if (checkpoint::is_ollama_blob(file))
      result_.findings.back().remedy = "Delete it, and `ollama pull` the model";
  }

  Verification finish() {
    if (!renewed_.empty()) {
      add(Fault::uploaded_anew, Severity::warning,
          fmt::format("{} was uploaded anew: the hub has another {}", origin_.repository,
                      list_some(renewed_)));
    }
    if (!unknown_.empty()) {
      const std::string& problem = newest_.problem();
      add(Fault::not_verified, Severity::warning,
          fmt::format("no hash is known for {}{}", list_some(unknown_),
                      problem.empty() ? "" : ": " + problem));
      if (origin_.repository.empty()) {
        result_.findings.back().remedy = "--verify-against ORG/NAME says which repository has them";
      }
    } else if (!newest_.problem().empty()) {
      log::info("{}; the hashes are those that were recorded at download", newest_.problem());
    }
    return std::move(result_);
  }

 private:
  void add(Fault fault, Severity severity, std::string message) {
    result_.findings.push_back({fault, severity, std::move(message)});
    std::string& remedy = result_.findings.back().remedy;
    constexpr std::string_view kBlank = "ORG/NAME";
    if (const std::size_t at = remedy.find(kBlank);
        at != remedy.npos && !origin_.repository.empty()) {
      remedy.replace(at, kBlank.size(), origin_.repository);
    }
  }

  Origin origin_;
  bool trust_records_;
  Listing own_;
  Listing newest_;
  Paths unknown_;
  Paths renewed_;
  Verification result_;
};

}  // namespace

Verification verify(const fs::path& model, const std::vector<fs::path>& files,
                    std::string_view repository) {
  const std::optional<ModelName> name = parse_model_name(repository);
  if (!repository.empty() && !name) {
    fail("expected ORG/NAME as the repository to verify against, found '{}'", excerpt(repository));
  }
  Verifier verifier(name ? Origin{name->repository} : find_origin(model), /*trust_records=*/!name);
  for (const fs::path& file : files) verifier.check(file);
  return verifier.finish();
}

}  // namespace headrace::hub
