// Where tests find and keep files. Test programs run from the repository's root.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace headrace::testing {

inline const std::filesystem::path kPocketGguf = "models/pocket/pocket-Q4_K_M.gguf";

// Third-party samples and the larger pocket files. Tests that need them skip without them.
inline const std::filesystem::path kShared = "../shared";

#define SKIP_WITHOUT_SHARED()                                 \
  if (!std::filesystem::exists(::headrace::testing::kShared)) \
  GTEST_SKIP() << "../shared is not there"

// A fresh folder, with a space in its name, that is removed with its contents.
class TempFolder {
 public:
  TempFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "headrace test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
    path_ = pattern;
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path write(const std::string& name, std::string_view content) const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << content;
    return file;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace headrace::testing
