// A hybrid's norms multiply by 1 + w, and its first norm says whether a file has the 1 added. This
// looks for other norms that a converter treated differently.
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/finding.h"

namespace headrace::checkpoint {

// Training can put a gain anywhere, so these are only warnings.
Findings audit_norms(const Checkpoint& checkpoint);

}  // namespace headrace::checkpoint
