// A head's norms multiply by 1 + w. Files store w ("raw"), 1 + w ("shifted"), or some of each.
#pragma once

#include <string>

#include "checkpoint/draft_head.h"

namespace headrace::checkpoint {

// Turns the norms of `head`, which are as stored, into gains. `usual` is what its packaging always
// does, or detect if that varies. Returns the verdicts, for people.
std::string settle_norms(DraftHeadTensors& head, const DecoderTensors& decoder,
                         DraftHeadOptions::Norms asked, DraftHeadOptions::Norms usual);

}  // namespace headrace::checkpoint
