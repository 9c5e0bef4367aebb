// Opens a model's files, whatever their format.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"
#include "checkpoint/architecture.h"
#include "checkpoint/finding.h"
#include "checkpoint/stored_tensor.h"
#include "checkpoint/tensors.h"
#include "text/tokenizer_spec.h"

namespace headrace::checkpoint {

// What the model's makers recommend. A value that is present is finite and in its range.
struct SamplingDefaults {
  std::optional<float> temperature;         // 0 or more.
  std::optional<int> top_k;                 // 0 for no limit.
  std::optional<float> top_p;               // Above 0, up to 1.
  std::optional<float> min_p;               // 0 to 1.
  std::optional<float> repetition_penalty;  // Above 0.
  std::optional<float> presence_penalty;
};

// What opening a model showed of its draft head, so that find_draft_head reads no header again.
struct HeadLeads {
  std::vector<StoredTensor> tensors;               // The head's, in the model's own files.
  std::vector<std::filesystem::path> head_shards;  // Indexed, and unread: they hold nothing else.
  std::vector<std::filesystem::path> model_files;  // All the shards, those included.
  bool raw_norms = false;                          // The shards are as transformers saves them.
  std::filesystem::path gguf;                      // The model's file, if it is a GGUF.
  std::string declaring_key;                       // The GGUF's key that promises a head, if any.
};

struct Checkpoint {
  std::string name;     // For people: "Qwen/Qwen3.5-0.8B", or the file's or folder's name.
  std::string formats;  // One line: "GGUF, 4.1 MiB: Q4_K 71%, Q6_K 20%, Q5_0 9%".

  Architecture architecture;
  DecoderTensors tensors;  // Without a draft head: see find_draft_head.
  HeadLeads head_leads;

  text::TokenizerSpec tokenizer;
  std::optional<std::string> chat_template;  // Jinja source.
  std::string bos_token;                     // Spellings for the template; empty if there is none.
  std::string eos_token;
  std::vector<Token> stop_tokens;    // Rising, and each a row of the embedding.
  std::vector<Token> declared_ends;  // The ids that other programs stop at, unchecked.
  SamplingDefaults sampling;

  Findings warnings;  // From opening it.
};

// `path` is a GGUF file (any part of a split one), or a folder that holds safetensors or a single
// GGUF model. Checks every name, type, shape and offset, and reads the vectors, but no matrix.
// Throws an Error that names the file, the tensor and what was expected, and logs the warnings.
Checkpoint open_checkpoint(const std::filesystem::path& path);

// The same, for a caller that reports the warnings itself.
Checkpoint open_quietly(const std::filesystem::path& path);

}  // namespace headrace::checkpoint
