#include "platform/mapped_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <system_error>

namespace onnxfuse {

MappedFile::MappedFile(const std::filesystem::path& path) : size_(file_size(path)) {
  if (size_ == 0) return;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw std::system_error(errno, std::generic_category());
  struct stat status{};
  data_ = fstat(descriptor, &status) == 0
              ? mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0)
              : MAP_FAILED;
  const int error = errno;
  close(descriptor);
  if (data_ == MAP_FAILED) throw std::system_error(error, std::generic_category());
  identity_ = fmt::format("{} {} {} {} {}", status.st_dev, status.st_ino, status.st_size,
                          status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

Digest MappedFile::place_of(size_t offset) const {
  return Digest::of(fmt::format("{} {}", identity_, offset));
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace onnxfuse
