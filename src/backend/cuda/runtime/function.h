#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <span>

#include "backend/cuda/driver/driver.h"
#include "onnxfuse/report.h"
#include "platform/disk_cache.h"

namespace onnxfuse::backend::cuda {

/// The source of one kernel, and its machine code until that is loaded. It needs no GPU.
struct DeviceCode {
  enum class State : uint8_t { New, Claimed, Compiled, Read };

  const std::string source;
  std::atomic<State> state = State::New;
  std::mutex building;
  std::string cubin;

  bool is_built() const { return state > State::Claimed; }

  /// True for the first that means to build it.
  bool claim();

  /// Reads it from the disk or compiles it, unless another thread has.
  void build(const DiskCache& disk, int architecture);
};

/// One kernel, and once it is loaded its code on the GPU.
class Function {
 public:
  Function(std::string source, int shared_bytes)
      : code_(new DeviceCode{std::move(source)}), shared_bytes_(shared_bytes) {}

  const std::string& source() const { return code_->source; }

  /// Of dynamic shared memory.
  int shared_bytes() const { return shared_bytes_; }
  CUfunction handle() const { return handle_.load(std::memory_order_acquire); }

 private:
  friend class FunctionCache;

  void load(const Gpu& gpu);

  std::shared_ptr<DeviceCode> code_;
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

  /// Has it built in the background, unless that has been asked already. It is not loaded there,
  /// for a call to the driver could spoil another thread's capture.
  bool build_ahead(Function& function, int architecture);

  void add_to(Stats& stats) const;

 private:
  void build_in_parallel(const std::vector<Function*>& functions, int architecture);

  std::mutex mutex_;
  std::map<Digest, std::weak_ptr<Function>> functions_;

  std::mutex loading_;
  DiskCache disk_{cache_folder()};
  std::atomic<int64_t> compilations_ = 0;
  std::atomic<int64_t> disk_hits_ = 0;
};

}  // namespace onnxfuse::backend::cuda
