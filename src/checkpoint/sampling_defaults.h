#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/metadata.h"

namespace headrace::checkpoint {

// From generation_config.json or from GGUF's general.sampling, whose names differ in two places.
// A value out of its range is dropped with a warning: it is only advice.
SamplingDefaults read_sampling_defaults(const Metadata& settings);

}  // namespace headrace::checkpoint
