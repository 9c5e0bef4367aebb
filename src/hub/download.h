#pragma once

#include <string>
#include <vector>

#include "hub/cache.h"
#include "hub/remote.h"

namespace headrace::hub {

// Puts the files in the commit's snapshot, in order. A blob gets its name only once its size and
// hash are right, and one that is already there is checked. Every byte received goes straight to
// BLOB.incomplete, so a run that is killed loses nothing.
std::vector<RemoteFile> download(Remote& remote, const Cache& cache,
                                 const std::vector<std::string>& paths);

}  // namespace headrace::hub
