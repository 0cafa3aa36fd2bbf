#include "backend/cores.h"

#include <sched.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "core/util.h"

namespace onnxfuse::backend {
namespace {

int64_t cores_in_quota(int64_t quota, int64_t period) {
  return quota > 0 && period > 0 ? ceil_div(quota, period) : INT32_MAX;
}

// The tightest CPU quota of this process's control group and its ancestors, in either version.
int64_t container_cores() {
  const std::filesystem::path root = "/sys/fs/cgroup";
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(root / "cpu/cpu.cfs_quota_us") >> quota;
  std::ifstream(root / "cpu/cpu.cfs_period_us") >> period;
  int64_t cores = cores_in_quota(quota, period);

  std::filesystem::path group;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) group = line.substr(4);
  }
  for (;; group = group.parent_path()) {
    if (std::ifstream(root / group / "cpu.max") >> quota >> period) {
      cores = std::min(cores, cores_in_quota(quota, period));
    }
    if (group == group.parent_path()) return cores;
  }
}

}  // namespace

int available_cores() {
  cpu_set_t allowed;
  const int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                            ? CPU_COUNT(&allowed)
                            : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int>(std::min(cores, container_cores()));
}

}  // namespace onnxfuse::backend
