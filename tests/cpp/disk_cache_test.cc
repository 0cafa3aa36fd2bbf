#include "platform/disk_cache.h"

#include <gtest/gtest.h>

#include <fstream>
#include <thread>

namespace onnxfuse {
namespace {

namespace fs = std::filesystem;

class DiskCacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }
  fs::path only_entry() const { return fs::directory_iterator(folder)->path(); }

  fs::path folder = fs::path(testing::TempDir()) / ("onnxfuse-cache-" + std::to_string(getpid()));
  DiskCache cache{folder};
  Digest key = Digest::of("source");
};

TEST_F(DiskCacheTest, GivesBackWhatWasWritten) {
  EXPECT_FALSE(cache.read(key));
  cache.write(key, std::string("co\0de", 5));
  EXPECT_EQ(cache.read(key), std::string("co\0de", 5));
}

TEST_F(DiskCacheTest, IgnoresADamagedEntry) {
  for (const uintmax_t size : {0, 10, 34, 100}) {
    cache.write(key, "code");
    fs::resize_file(only_entry(), size);
    EXPECT_FALSE(cache.read(key));
  }
}

TEST_F(DiskCacheTest, AFolderThatCannotBeMadeIsNoError) {
  std::ofstream(folder) << "a file";
  cache.write(key, "code");
  cache.trim();
  EXPECT_FALSE(cache.read(key));
}

TEST_F(DiskCacheTest, ConcurrentWritersLeaveWholeEntries) {
  const std::string code(100'000, 'x');
  std::vector<std::jthread> writers(4);
  for (std::jthread& writer : writers) {
    writer = std::jthread([&] {
      for (int i = 0; i < 20; ++i) {
        cache.write(key, code);
        EXPECT_EQ(cache.read(key), code);
      }
    });
  }
}

TEST_F(DiskCacheTest, TrimsTheOldestAndOnlyItsOwn) {
  const DiskCache small(folder, 1500);
  small.write(key, std::string(1000, 'a'));
  fs::last_write_time(only_entry(), fs::file_time_type::clock::now() - std::chrono::hours(1));
  small.write(Digest::of("newer"), std::string(1000, 'b'));
  std::ofstream(folder / "notes.txt") << std::string(5000, 'c');
  small.trim();
  EXPECT_FALSE(small.read(key));
  EXPECT_TRUE(small.read(Digest::of("newer")));
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
}

}  // namespace
}  // namespace onnxfuse
