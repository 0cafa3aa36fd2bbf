#include <gtest/gtest.h>

#include <fstream>
#include <latch>
#include <map>
#include <thread>

#include "platform/busy_threads.h"
#include "platform/cores.h"
#include "platform/thread_pool.h"

namespace onnxfuse {
namespace {

std::optional<int> quota_among(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root =
      std::filesystem::path(testing::TempDir()) / ("cgroups-" + std::to_string(getpid()));
  for (const auto& [name, content] : files) {
    create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  }
  const std::optional<int> cores = quota_in_cores(root);
  remove_all(root);
  return cores;
}

std::string version_1_mount(const std::string& group) {
  return "31 25 0:27 / /sys/fs/cgroup/cpuset rw shared:9 - cgroup cgroup rw,cpuset\n32 25 0:28 " +
         group + " /sys/fs/cgroup/cpu,cpuacct rw shared:10 - cgroup cgroup rw,cpu,cpuacct\n";
}

TEST(Quota, IsTheTightestOfNestedGroupsInVersion1) {
  EXPECT_EQ(quota_among({{"proc/self/mountinfo", version_1_mount("/")},
                         {"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/jobs/one\n0::/\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1"},
                         {"sys/fs/cgroup/cpu,cpuacct/jobs/cpu.cfs_quota_us", "250000"},
                         {"sys/fs/cgroup/cpu,cpuacct/jobs/cpu.cfs_period_us", "100000"},
                         {"sys/fs/cgroup/cpu,cpuacct/jobs/one/cpu.cfs_quota_us", "800000"},
                         {"sys/fs/cgroup/cpu,cpuacct/jobs/one/cpu.cfs_period_us", "100000"}}),
            3);
}

TEST(Quota, IsFoundBelowTheGroupThatAContainerMounts) {
  EXPECT_EQ(quota_among({{"proc/self/mountinfo", version_1_mount("/docker/abc")},
                         {"proc/self/cgroup", "4:cpu,cpuacct:/docker/abc/inner\n"},
                         {"sys/fs/cgroup/cpu,cpuacct/inner/cpu.cfs_quota_us", "50000"},
                         {"sys/fs/cgroup/cpu,cpuacct/inner/cpu.cfs_period_us", "100000"}}),
            1);
}

TEST(Quota, IsFoundInVersion2) {
  std::map<std::string, std::string> files{
      {"proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"},
      {"proc/self/cgroup", "0::/a/b\n"},
      {"sys/fs/cgroup/a/b/cpu.max", "max 100000"}};
  EXPECT_EQ(quota_among(files), std::nullopt);
  files["sys/fs/cgroup/a/cpu.max"] = "400000 100000";
  EXPECT_EQ(quota_among(files), 4);
}

TEST(Concurrency, APoolDoesEachTaskOnceForSeveralCallers) {
  ThreadPool pool(5);
  const auto call = [&] {
    for (int count = 0; count < 200; ++count) {
      std::vector<int> done(count);
      pool.run(count, [&](int64_t task) { ++done[task]; });
      EXPECT_EQ(done, std::vector<int>(count, 1));
    }
  };
  const std::jthread other(call);
  call();
}

TEST(Concurrency, ThreadsAreCrowdedOnlyWhenMoreAreAwakeThanThereAreCores) {
  const int cores = available_cores();
  std::latch all_busy(cores + 1);
  std::latch checked(1);
  std::vector<std::jthread> others(cores);
  for (std::jthread& thread : others) {
    thread = std::jthread([&] {
      const BusyThread busy;
      const BusyThread nested;
      all_busy.count_down();
      checked.wait();
    });
  }
  const BusyThread busy;
  all_busy.arrive_and_wait();
  EXPECT_EQ(BusyThread::count(), cores + 1);
  EXPECT_TRUE(BusyThread::is_crowded());
  {
    const BusyThread::Asleep asleep;
    EXPECT_FALSE(BusyThread::is_crowded());
  }
  checked.count_down();
}

TEST(Concurrency, IdleWorkersStopCountingAsBusy) {
  ThreadPool pool(available_cores() + 3);
  pool.run(100, [](int64_t /*task*/) { EXPECT_GE(BusyThread::count(), 1); });
  while (BusyThread::count() > 0) std::this_thread::yield();
}

TEST(Concurrency, APoolWakesItsWorkersAndPassesOnTheirFailure) {
  ThreadPool pool(2);
  const std::thread::id caller = std::this_thread::get_id();
  for (int round = 0; round < 3; ++round) {
    std::atomic<bool> has_helped = false;
    const auto task = [&](int64_t /*task*/) {
      if (std::this_thread::get_id() == caller) return has_helped.wait(false);
      has_helped = true;
      has_helped.notify_all();
      throw std::runtime_error("from a worker");
    };
    EXPECT_THROW(pool.run(2, task), std::runtime_error);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace
}  // namespace onnxfuse
