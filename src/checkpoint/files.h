// Finding a checkpoint's files, and recognising those that are something else.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace headrace::checkpoint {

// A broken link is present: opening it then says what is wrong.
bool is_present(const std::filesystem::path& path);

// Whether `name`, as typed, leads to something within the folder that it is relative to.
bool stays_inside(const std::filesystem::path& name);

// The entries of `folder` with that extension, in order, less the hidden ones.
std::vector<std::filesystem::path> list_files(const std::filesystem::path& folder,
                                              std::string_view extension);

// Throws a Refusal that names those of a model's files that are missing, or are links to nothing.
void require_shards(const std::vector<std::filesystem::path>& shards);

// Throws an Error that says what `file` seems to be instead of `expected`.
[[noreturn]] void refuse_foreign(const File& file, std::string_view expected);

// Whether the file is named as Ollama names its own: sha256-HASH.
bool is_ollama_blob(const std::filesystem::path& path);

// The last component of the path as typed; links are not followed, as a hub cache's end in hashes.
std::string display_name(const std::filesystem::path& path);

}  // namespace headrace::checkpoint
