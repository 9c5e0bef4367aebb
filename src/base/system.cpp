#include "base/system.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>
#include <string_view>
#include <thread>
#include <vector>

namespace headrace {
namespace {

namespace fs = std::filesystem;

// What follows `prefix` on the first line that starts with it.
std::optional<std::string> line_after(const fs::path& file, std::string_view prefix) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return std::nullopt;
}

std::optional<std::uint64_t> number_after(const fs::path& file, std::string_view prefix = "") {
  std::uint64_t number = 0;
  if (std::istringstream(line_after(file, prefix).value_or("")) >> number) return number;
  return std::nullopt;
}

// This process's control group and those above it, each of which can set a limit.
std::vector<fs::path> control_groups() {
  std::vector<fs::path> groups{"/sys/fs/cgroup"};
  for (const fs::path& name : fs::path(line_after("/proc/self/cgroup", "0::/").value_or(""))) {
    groups.push_back(groups.back() / name);
  }
  return groups;
}

int physical_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &allowed)) continue;
      const std::string siblings =
          fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
      cores.insert(line_after(siblings, "").value_or(siblings));
    }
    return static_cast<int>(cores.size());
  }
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

int usable_cores() {
  int cores = physical_cores();
  for (const fs::path& group : control_groups()) {
    int quota = 0;
    int period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period && period > 0) {
      cores = std::min(cores, quota / period);
    }
  }
  return std::max(cores, 1);
}

std::uint64_t available_memory() {
  auto bytes = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (const auto kib = number_after("/proc/meminfo", "MemAvailable:")) bytes = *kib * 1024;
  for (const fs::path& group : control_groups()) {
    const auto limit = number_after(group / "memory.max");
    if (!limit) continue;
    // The group's file cache is given up on demand, so only its anonymous memory counts as used.
    const std::uint64_t used = number_after(group / "memory.stat", "anon ").value_or(0);
    bytes = std::min(bytes, *limit - std::min(*limit, used));
  }
  return bytes;
}

std::string cpu_model_name() {
  return line_after("/proc/cpuinfo", "model name\t: ").value_or("unknown CPU");
}

int current_cpu() {
#ifdef __linux__
  return sched_getcpu();
#else
  return -1;
#endif
}

void leave_current_cpu() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(current_cpu(), &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

}  // namespace headrace
