#include "platform/cores.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace onnxfuse {
namespace {

namespace fs = std::filesystem;

bool lists_cpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// Each line is "number:controllers:group". Version 2 lists no controllers.
std::optional<fs::path> own_group(const fs::path& root, bool is_version_2) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string number, controllers, group; std::getline(file, number, ':') &&
                                               std::getline(file, controllers, ':') &&
                                               std::getline(file, group);) {
    if (is_version_2 ? controllers.empty() : lists_cpu(controllers)) return group;
  }
  return std::nullopt;
}

// The folders of the process's groups and of their ancestors, as far as they are mounted. A
// container often mounts its own group in place of the whole hierarchy.
std::vector<fs::path> group_folders(const fs::path& root) {
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped, mounted_group, place, type, options;
    fields >> skipped >> skipped >> skipped >> mounted_group >> place;
    while (fields >> skipped && skipped != "-") continue;
    fields >> type >> skipped >> options;
    if (type != "cgroup2" && (type != "cgroup" || !lists_cpu(options))) continue;

    folders.push_back(root / fs::path(place).relative_path());
    const fs::path group = own_group(root, type == "cgroup2").value_or(mounted_group);
    for (const fs::path& name : group.lexically_relative(mounted_group)) {
      if (name == "..") break;
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

}  // namespace

std::optional<int> quota_in_cores(const fs::path& root) {
  std::optional<int> tightest;
  for (const fs::path& folder : group_folders(root)) {
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(folder / "cpu.max") >> quota >> period;
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
    if (quota <= 0 || period <= 0) continue;
    tightest = std::min<int64_t>((quota - 1) / period + 1, tightest.value_or(INT_MAX));
  }
  return tightest;
}

int available_cores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return std::min(cores, quota_in_cores("/").value_or(cores));
}

// For AMD's processors `sysconf` gives the sum of all the L3 caches, of which a core can use one.
int64_t largest_cache_bytes() {
  constexpr int64_t kTypicalKibibytes = 32 << 10;
  static const int64_t reported = [] {
    int64_t kibibytes = 0;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kibibytes;
    return kibibytes;
  }();
  return (reported > 0 ? reported : kTypicalKibibytes) << 10;
}

}  // namespace onnxfuse
