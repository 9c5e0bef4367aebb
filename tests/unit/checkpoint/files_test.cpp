// Finding the model, and files that are foreign or damaged.
#include <fstream>
#include <random>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "tiny.h"

namespace headrace::checkpoint {
namespace {

namespace fs = std::filesystem;

void expect_path_refused(const fs::path& path, const std::string& words) {
  expect_refusal([&] { open_checkpoint(path); }, {path.string(), words});
}

TEST(Files, ForeignOnesAreIdentified) {
  const testing::TempFolder folder;
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";
  expect_path_refused(folder.path() / "absent.gguf", "No such file");
  expect_path_refused(folder.path(), "found none");
  folder.write("pytorch_model.bin", "PK\3\4");
  expect_path_refused(folder.path(), "PyTorch");
  expect_path_refused(folder.write("a.gguf", ""), "an empty file");
  expect_path_refused(folder.write("a.gguf", pointer), "Git LFS pointer");
  expect_path_refused(folder.write("a.gguf", "<!DOCTYPE html>"), "web page");
  expect_path_refused(folder.write("a.gguf", safetensors_bytes({})), "give the folder");
  expect_path_refused(folder.write("a.gguf", std::string("GGUF\0\0\0\3", 8)), "big-endian");

  TinyHf tiny("llama");
  tiny.files["model.safetensors"] = pointer;
  expect_refused(tiny, {"model.safetensors", "Git LFS pointer"});
  tiny.files["config.json"] = "[]";
  expect_refused(tiny, {"config.json", "expected a JSON object"});
}

TEST(Files, AFolderMayHoldOneGgufModel) {
  const testing::TempFolder folder;
  const std::string bytes = TinyGguf("llama").bytes();
  EXPECT_EQ(open_checkpoint(folder.write("sha256-0a1b", bytes)).name, "sha256-0a1b");
  for (const char* name : {"mmproj-F16.gguf", "mtp-a.gguf", "._b.gguf", "config.json"})
    folder.write(name, "");
  folder.write("b.gguf", bytes);
  EXPECT_EQ(open_checkpoint(folder.path()).name, "b");
  folder.write("c.gguf", bytes);
  expect_path_refused(folder.path(), "b.gguf and c.gguf");
}

TEST(Files, AHubSnapshotIsNamedAfterItsRepository) {
  const testing::TempFolder cache;
  const TinyHf tiny("llama");
  const fs::path snapshot = cache.path() / "models--Org--Name-1B/snapshots/abc";
  fs::create_directories(snapshot);
  for (const auto& blob : fs::directory_iterator(tiny.save(tiny.home))) {
    fs::create_symlink(blob.path(), snapshot / blob.path().filename());
  }
  EXPECT_EQ(open_checkpoint(snapshot / "").name, "Org/Name-1B");
}

// Cutting `file` must be refused. Changing bytes of its header may be harmless, but then what loads
// must be readable.
void damage(const fs::path& model, const fs::path& file, std::size_t header_bytes, int rounds) {
  log::set_level(log::Level::error);
  const std::string intact = read_text_file(file);
  std::mt19937 random(7);
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    const auto put = [&](std::size_t offset, char byte) {
      std::fstream(file, std::ios::in | std::ios::out | std::ios::binary)
          .seekp(static_cast<std::streamoff>(offset))
          .put(byte);
    };
    const std::size_t offset = random() % header_bytes;
    put(offset,
        static_cast<char>(round % 2 == 0 ? random() : intact[offset] ^ (1U << random() % 8)));
    std::optional<Checkpoint> loaded;
    try {
      loaded = open_checkpoint(model);
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), ::testing::HasSubstr(model.string()));
      ++refused;
    }
    if (loaded) {
      EXPECT_EQ(std::ssize(quant::dequantise(loaded->tensors.embedding)),
                loaded->architecture.vocabulary * loaded->architecture.hidden);
    }
    put(offset, intact[offset]);
  }
  EXPECT_GT(refused, rounds / 10);

  // The last 32 bytes may be padding, or a config's closing line.
  for (std::size_t size = intact.size() - 32; size > 0; size = size * (90 + random() % 10) / 100) {
    fs::resize_file(file, size);
    expect_refusal([&] { open_checkpoint(model); }, {file.string()});
  }
}

TEST(Damage, Gguf) {
  const TinyGguf tiny("qwen35moe");
  const std::string bytes = tiny.bytes();
  const fs::path file = tiny.home.write("tiny.gguf", bytes);
  damage(file, file, bytes.find("token_embd.weight") + 49, 3000);
}

TEST(Damage, Safetensors) {
  const TinyHf tiny("qwen3_5_moe");
  damage(tiny.save(tiny.home), tiny.home.path() / "model.safetensors",
         safetensors_bytes(tiny.tensors).find("}}") + 2, 2000);
}

TEST(Damage, Config) {
  const TinyHf tiny("qwen3_5_moe");
  const fs::path config = tiny.save(tiny.home) / "config.json";
  damage(tiny.home.path(), config, fs::file_size(config), 1000);
}

}  // namespace
}  // namespace headrace::checkpoint
