#include "platform/spill.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "platform/disk_cache.h"

namespace onnxfuse {
namespace {

bool write_all(int file, std::span<const std::byte> bytes) {
  // Writing past this limit would end the process.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || bytes.size() > limit.rlim_cur) return false;
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written <= 0) return false;
    bytes = bytes.subspan(written);
  }
  return true;
}

}  // namespace

std::shared_ptr<const void> spill(std::span<const std::byte> bytes) {
  const std::filesystem::path folder = cache_folder();
  std::error_code ignored;
  create_directories(folder, ignored);
  const int file = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return nullptr;
  const size_t size = bytes.size();
  void* const data =
      write_all(file, bytes) ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  close(file);
  if (data == MAP_FAILED) return nullptr;
  return {data, [size](void* mapping) { munmap(mapping, size); }};
}

}  // namespace onnxfuse
