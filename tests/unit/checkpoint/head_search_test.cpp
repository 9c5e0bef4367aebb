// Where draft heads are found.
#include "tiny_head.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

constexpr const char* kIndex = "model.safetensors.index.json";

DraftHead head_of(const TinyHf& model, const fs::path& given = {}) {
  return find_head(model.save(model.home), {.path = given});
}

std::string index_json(const std::map<std::string, TinyTensors>& shards) {
  std::string entries;
  for (const auto& [file, tensors] : shards) {
    for (const auto& entry : tensors) {
      entries += (entries.empty() ? "\"" : ",\"") + entry.first + "\":\"" + file + "\"";
    }
  }
  return R"({"weight_map":{)" + entries + "}}";
}

void shard(TinyHf& model, const std::map<std::string, TinyTensors>& shards) {
  for (const auto& [file, tensors] : shards) model.files[file] = safetensors_bytes(tensors);
  model.files[kIndex] = index_json(shards);
  model.tensors.clear();
}

// fc goes with the model, and the rest of the head in a shard of its own.
void shard_across(TinyHf& model) {
  TinyTensors head = tiny_head(model);
  model.tensors.insert(head.extract("mtp.fc.weight"));
  shard(model, {{"model-00001-of-00002.safetensors", model.tensors},
                {"model-00002-of-00002.safetensors", head}});
}

std::string side_file(float mark = 7, const char* family = "qwen3_5") {
  return safetensors_bytes(tiny_head(TinyHf(family), "mtp.", mark));
}

TEST(HeadSearch, InTheShardsUnderEveryPrefix) {
  for (const char* family : {"qwen3_5", "qwen3_5_moe"}) {
    for (const char* prefix :
         {"mtp.", "model.mtp.", "language_model.mtp.", "model.language_model.mtp."}) {
      TinyHf tiny(family);
      tiny.tensors.merge(tiny_head(tiny, prefix));
      const DraftHead head = head_of(tiny);
      expect_head(head);
      EXPECT_THAT(head.description, HasSubstr("model.safetensors, "));
      EXPECT_THAT(head.description, HasSubstr("F32 100%; norms raw"));
    }
  }
}

TEST(HeadSearch, AcrossShardsWithOrWithoutAnIndex) {
  for (const bool indexed : {true, false}) {
    TinyHf base("qwen3_5");
    shard_across(base);
    if (!indexed) base.files.erase(kIndex);
    expect_head(head_of(base));
    const TinyHf tuned("qwen3_5");
    expect_head(head_of(tuned, base.home.path()));
    expect_head(head_of(tuned, base.home.path() / "model-00002-of-00002.safetensors"));
  }
}

TEST(HeadSearch, AShardOfTheHeadsOwnMayBeAbsentOrCutOff) {
  TinyHf tiny("qwen3_5");
  shard_across(tiny);
  const std::string name = "model-00002-of-00002.safetensors";
  tiny.files[name].pop_back();
  expect_problem(head_of(tiny), {name, "cut off"});
  fs::remove(tiny.home.path() / name);
  tiny.files.erase(name);
  expect_problem(head_of(tiny), {name, "cannot open"});
}

TEST(HeadSearch, ASideFileIsFoundAndNeverBreaksTheModel) {
  for (const char* name :
       {"mtp.safetensors", "model-mtp.safetensors", "model_mtp.safetensors", "mtp-4bit.safetensors",
        "mtp/weights.safetensors", "mtp/model.safetensors", "optiq/mtp.safetensors"}) {
    for (const char* prefix : {"mtp.", "language_model.mtp.", ""}) {
      for (const bool indexed : {false, true}) {
        SCOPED_TRACE(std::string(name) + " " + prefix);
        TinyHf tiny("qwen3_5");
        tiny.files[name] = safetensors_bytes(tiny_head(tiny, prefix));
        if (indexed) shard(tiny, {{"model.safetensors", tiny.tensors}});
        expect_head(head_of(tiny));
        tiny.files[name].pop_back();
        expect_problem(head_of(tiny), {name, "cut off"});
      }
    }
  }
}

TEST(HeadSearch, OtherFilesAreLookedIntoButNotBlamed) {
  TinyHf tiny("qwen3_5");
  tiny.files["adapter.safetensors"] = "not a tensor file";
  tiny.files["optiq/vision.safetensors"] = safetensors_bytes({{"visual.x", ramp({4})}});
  expect_nothing(head_of(tiny));
  tiny.config["mtp_num_hidden_layers"] = "1";
  expect_problem(head_of(tiny), {"config.json: mtp_num_hidden_layers declares", "missing"});
  tiny.files["extra.safetensors"] = side_file();
  expect_head(head_of(tiny));
}

TEST(HeadSearch, TheConfigNamesAFileInsideTheFolder) {
  TinyHf tiny("qwen3_5");
  tiny.config["mtp_file"] = R"("parts/a.bin")";
  expect_problem(head_of(tiny), {"parts/a.bin", "cannot open"});

  const testing::TempFolder outside;
  const fs::path stray = outside.write("mtp.safetensors", side_file());
  for (const fs::path& path : {stray, fs::relative(stray, tiny.home.path())}) {
    tiny.config["mtp_file"] = "\"" + path.string() + "\"";
    expect_problem(head_of(tiny), {"mtp_file", "inside the model's folder"});
  }
  tiny.config["mtp_file"] = "5";
  expect_problem(head_of(tiny), {"mtp_file is 5"});

  tiny.files["mtp.safetensors"] = side_file(8);
  expect_head(head_of(tiny), 8);
  tiny.config["mlx_lm_extra_tensors"] = R"({"mtp_file": "parts/a.bin"})";
  tiny.files["parts/a.bin"] = side_file(9);
  expect_head(head_of(tiny), 9);
}

TEST(HeadSearch, AFetchedHeadMendsABadOneButAGivenPathStandsAlone) {
  TinyHf tiny("qwen3_5");
  tiny.tensors.merge(tiny_head(tiny));
  tiny.files["mtp.safetensors"] = "";
  const fs::path fetched = fetched_head_path(tiny.home.path());
  tiny.files[fetched.filename()] = side_file(8);
  expect_head(head_of(tiny), 7);
  expect_problem(head_of(tiny, tiny.home.path() / "mtp.safetensors"), {"an empty file"});
  tiny.tensors.erase("mtp.norm.weight");
  expect_head(head_of(tiny), 8);
}

TEST(HeadSearch, AGivenPathMustExistAndHoldAHead) {
  const TinyHf tiny("qwen3_5");
  expect_refusal([&] { head_of(tiny, "no such.gguf"); }, {"no such.gguf", "No such file"});
  expect_problem(head_of(tiny, tiny.home.path()), {"expected a draft head"});
  const testing::TempFolder empty;
  expect_problem(head_of(tiny, empty.path()), {"expected a draft head"});
}

TEST(HeadSearch, APlainDecoderHasNoHead) {
  TinyHf tiny("qwen3");
  tiny.config["mtp_num_hidden_layers"] = "1";
  tiny.files["mtp.safetensors"] = side_file();
  expect_nothing(head_of(tiny));
  expect_problem(head_of(tiny, tiny.home.path() / "mtp.safetensors"), {"not qwen3"});
}

TEST(HeadSearch, AnyHeadGoesOnAnyModel) {
  TinyGguf whole("qwen35");
  TinyTensors alone = tiny_head(whole);
  whole.keys["qwen35.block_count"] = std::int64_t{3};
  whole.tensors.merge(tiny_head(whole));
  alone["token_embd.weight"] = alone["output.weight"] = ramp({5});
  const testing::TempFolder heads;
  heads.write("drafter/config.json", R"({"model_type": "qwen3_5_mtp"})");
  const fs::path drafter =
      heads.write("drafter/model.safetensors", safetensors_bytes(tiny_head(TinyHf("qwen3_5"), "")));
  const fs::path base = heads.write("base/base.gguf", whole.bytes());

  const TinyHf hf("qwen3_5");
  const fs::path gguf = heads.write("tuned/tuned.gguf", TinyGguf("qwen35").bytes());
  for (const fs::path& model : {hf.save(hf.home), gguf}) {
    for (const fs::path& path :
         {drafter, drafter.parent_path(), base, base.parent_path(),
          heads.write("sha256-01", gguf_bytes(alone)), heads.write("sha256-02", side_file())}) {
      SCOPED_TRACE(path);
      expect_head(find_head(model, {.path = path}));
    }
  }
}

class GgufHead : public ::testing::Test {
 protected:
  fs::path save(const std::string& name = "Tiny-3B-Q4_K_M.gguf") const {
    return tiny_.home.write(name, tiny_.bytes());
  }
  DraftHead find() const { return find_head(save()); }
  void put(const std::string& name, const std::string& bytes) const {
    tiny_.home.write(name, bytes);
  }
  void count(std::int64_t blocks, std::int64_t drafts) {
    tiny_.keys["qwen35.block_count"] = blocks;
    tiny_.keys["qwen35.nextn_predict_layers"] = drafts;
  }

  TinyGguf tiny_{"qwen35"};
};

TEST_F(GgufHead, IsEmbeddedWhateverTheCountsSay) {
  tiny_.tensors.merge(tiny_head(tiny_));
  for (const auto& [blocks, drafts] : {std::pair{3, 1}, {3, 0}, {2, 0}}) {
    count(blocks, drafts);
    expect_head(find());
  }
  EXPECT_THAT(find().description, HasSubstr("norms shifted"));
}

TEST_F(GgufHead, IsDeclaredAndAbsent) {
  expect_nothing(find());
  for (const std::int64_t blocks : {2, 3}) {
    count(blocks, 1);
    expect_problem(find(), {"Q4_K_M.gguf: qwen35.nextn_predict_layers declares"});
  }
  count(3, 0);
  expect_problem(find(), {"qwen35.block_count declares"});
}

TEST_F(GgufHead, MayLackAnyOfItsTensors) {
  count(3, 1);
  const TinyTensors model = tiny_.tensors;
  const TinyTensors head = tiny_head(tiny_);
  for (const auto& entry : head) {
    tiny_.tensors = model;
    tiny_.tensors.insert(head.begin(), head.end());
    tiny_.tensors.erase(entry.first);
    expect_problem(find(), {entry.first + " is missing"});
  }
  std::erase_if(tiny_.tensors,
                [](const auto& entry) { return entry.first.starts_with("blk.2.n"); });
  expect_problem(find(), {"blk.2.nextn.eh_proj.weight is missing"});
}

TEST_F(GgufHead, LiesInALaterPart) {
  count(3, 1);
  const TinyTensors head = tiny_head(tiny_);
  tiny_.keys["split.no"] = std::int64_t{0};
  tiny_.keys["split.count"] = std::int64_t{2};
  tiny_.keys["split.tensors.count"] = std::ssize(head) + std::ssize(tiny_.tensors);
  const fs::path first = save("m-00001-of-00002.gguf");
  tiny_.keys["split.no"] = std::int64_t{1};
  tiny_.tensors = head;
  const fs::path second = save("m-00002-of-00002.gguf");
  expect_head(find_head(first));
  expect_head(head_of(TinyHf("qwen3_5"), first));
  EXPECT_EQ(fetched_head_path(second), tiny_.home.path() / "m.mtp.safetensors");
}

TEST_F(GgufHead, HasOllamasNames) {
  TinyTensors head = tiny_head(TinyHf("qwen3_5"));
  for (const auto& [from, to] : {std::pair{"self_attn.q_proj", "attn_q"},
                                 {"self_attn.q_norm", "attn_q_norm"},
                                 {"self_attn.o_proj", "attn_output"},
                                 {"input_layernorm", "attn_norm"},
                                 {"mlp.gate_proj", "ffn_gate"}}) {
    rename(head, from, to);
  }
  tiny_.tensors.merge(head);
  expect_head(find());
}

TEST_F(GgufHead, LiesBesideAModelThatItsFolderStillOpens) {
  const std::string alone = gguf_bytes(tiny_head(tiny_));
  for (const auto& [name, bytes] : {std::pair{"mtp.safetensors", side_file()},
                                    {"model-mtp.safetensors", side_file()},
                                    {"MTP/weights.safetensors", side_file()},
                                    {"mtp-Tiny-3B-Q8_0.gguf", alone},
                                    {"Tiny-3B-MTP.gguf", alone}}) {
    for (const bool configured : {false, true}) {
      SCOPED_TRACE(name);
      const testing::TempFolder folder;
      const fs::path model = folder.write("Tiny-3B-Q4_K_M.gguf", tiny_.bytes());
      if (configured) folder.write("config.json", R"({"model_type": "qwen3_5"})");
      folder.write(name, bytes);
      for (const fs::path& path : {model, folder.path()}) expect_head(find_head(path));
      folder.write(name, bytes.substr(0, 100));
      expect_problem(find_head(folder.path()), {name, "cut off"});
    }
  }
}

TEST_F(GgufHead, OfAnotherModelIsNeitherPreferredNorBlamed) {
  TinyGguf other("qwen35");
  other.tensors.merge(tiny_head(other, 1));
  put("Other-9B-Q4_0.gguf", other.bytes());
  put("Other-9B-MTP-Q4_0.gguf", other.bytes());
  put("mtp-Big-35B.safetensors", side_file(2, "qwen3_5_moe"));
  put("mtp-Tiny-4B.gguf", "GGUF");
  put("mtp.safetensors", "");
  expect_nothing(find());

  put("mtp-Tiny-3B-BF16.gguf", "GGUF");
  expect_problem(find(), {"mtp-Tiny-3B-BF16.gguf"});
  put("a-mtp.safetensors", side_file(3));
  expect_head(find(), 3);
  put("mtp-Tiny-3B-BF16.gguf", gguf_bytes(tiny_head(tiny_, 4)));
  expect_head(find(), 4);
  put(fetched_head_path(save()).filename(), side_file(5));
  expect_head(find(), 5);
}

TEST_F(GgufHead, IsFetchedBesideTheLinkAndNotTheBlob) {
  const fs::path blob = save("blobs/0a1b");
  const fs::path link = tiny_.home.path() / "Tiny.gguf";
  fs::create_symlink(blob, link);
  EXPECT_EQ(fetched_head_path(link), tiny_.home.path() / "Tiny.mtp.safetensors");
  put("Tiny.mtp.safetensors", side_file());
  expect_head(find_head(link));
  EXPECT_EQ(fetched_head_path("Tiny.gguf"), "Tiny.mtp.safetensors");
}

}  // namespace
}  // namespace headrace::checkpoint
