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

// This process's control groups and those above them, each of which can set a limit. Version 1 has
// a tree for each controller, and version 2 has one tree with no name.
std::vector<fs::path> control_groups() {
  std::vector<fs::path> groups;
  std::ifstream stream("/proc/self/cgroup");
  for (std::string id, tree, path; std::getline(stream, id, ':') &&
                                   std::getline(stream, tree, ':') && std::getline(stream, path);) {
    groups.push_back(fs::path("/sys/fs/cgroup") / tree);
    for (const fs::path& name : fs::path(path).relative_path())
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
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      std::ifstream(group / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return std::max(cores, 1);
}

std::uint64_t available_memory() {
  auto bytes = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (const auto kib = number_after("/proc/meminfo", "MemAvailable:")) bytes = *kib * 1024;
  for (const fs::path& group : control_groups()) {
    auto limit = number_after(group / "memory.max");
    if (!limit) limit = number_after(group / "memory.limit_in_bytes");
    if (!limit) continue;
    // The group's file cache is given up on demand, so only its anonymous memory counts as used.
    const std::uint64_t used =
        number_after(group / "memory.stat", "anon ")
            .value_or(number_after(group / "memory.stat", "total_rss ").value_or(0));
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
