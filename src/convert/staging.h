#pragma once

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <utility>
#include <vector>

#include "base/error.h"

namespace headrace::convert {

class Interrupted : public Error {
 public:
  explicit Interrupted(int number) : Error("interrupted; nothing was written"), signal(number) {}

  int signal;
};

// Where a result will be.
struct Destination {
  std::filesystem::path path;  // Absolute.
  bool is_file = false;

  // Both throw an Error if something is in the way, or the place cannot be written to.
  static Destination folder(const std::filesystem::path& given,
                            const std::filesystem::path& source);
  static Destination file(const std::filesystem::path& given, const std::filesystem::path& source);

  // The nearest folder that exists already.
  std::filesystem::path anchor() const;
  void require_space(std::uint64_t bytes) const;
};

// A hidden folder in which a result is built. Unless it is committed it is removed, even after a
// signal. What a killed process leaves, the next one clears.
class Staging {
 public:
  explicit Staging(Destination destination);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  const std::filesystem::path& folder() const { return folder_; }

  // Throws Interrupted if a signal has asked the process to end.
  static void check();

  void commit();

 private:
  void lock();

  Destination destination_;
  bool moves_whole_ = false;  // Else its files move into the folder that holds it.
  std::filesystem::path folder_;
  int descriptor_ = -1;
  std::vector<std::pair<int, struct sigaction>> earlier_handlers_;
};

}  // namespace headrace::convert
