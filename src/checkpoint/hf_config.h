#pragma once

#include "checkpoint/config.h"

namespace headrace::checkpoint {

// The text model's part of config.json, which is all of it in a text-only save.
Metadata text_settings(const Metadata& config_json);

// Settings mean what they do in transformers, and have its defaults. Sizes have none.
Config read_hf_config(const Metadata& config_json);

}  // namespace headrace::checkpoint
