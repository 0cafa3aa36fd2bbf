#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "backend/cuda/driver/driver.h"
#include "onnxfuse/report.h"
#include "platform/disk_cache.h"

namespace onnxfuse::backend::cuda {

/// The source of one kernel, and once it is loaded its code on the GPU.
class Function {
 public:
  Function(std::string source, int shared_bytes)
      : source_(std::move(source)), shared_bytes_(shared_bytes) {}

  const std::string& source() const { return source_; }

  /// Of dynamic shared memory.
  int shared_bytes() const { return shared_bytes_; }
  CUfunction handle() const { return handle_.load(std::memory_order_acquire); }

 private:
  friend class FunctionCache;

  std::string source_;
  int shared_bytes_;
  Owned<CUmodule> module_;
  std::atomic<CUfunction> handle_ = nullptr;
};

using FunctionPtr = std::shared_ptr<Function>;

/// The kernels of one session. Steps that generate the same source share one.
class FunctionCache {
 public:
  FunctionPtr get(std::string source, int shared_bytes = 0);

  /// Loads those that are not loaded yet, from the disk cache or by compiling them in parallel.
  void load(const Gpu& gpu, std::vector<Function*> functions);

  void add_to(Stats& stats) const;

 private:
  std::string cubin_for(const Function& function, int architecture);

  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<Function>> functions_;

  std::mutex loading_;
  DiskCache disk_ = DiskCache::from_environment();
  std::atomic<int64_t> compilations_ = 0;
  std::atomic<int64_t> disk_hits_ = 0;
};

}  // namespace onnxfuse::backend::cuda
