#pragma once

#include "backend/cuda/runtime/function.h"
#include "backend/cuda/runtime/parameters.h"

namespace onnxfuse::backend::cuda {

struct Grid {
  int64_t blocks;
  int threads;

  /// A thread for each of `count` items, and a block even for none.
  static Grid covering(int64_t count) { return {std::max<int64_t>((count + 255) / 256, 1), 256}; }
};

/// A call into cuBLASLt or cuDNN.
class LibraryCall {
 public:
  virtual ~LibraryCall() = default;
  virtual void issue(CUstream stream, std::span<void* const> pointers) const = 0;
};

/// A launch that knows which kernels it needs, and may have more to do before it can run.
class GpuLaunch : public Launch {
 public:
  virtual std::vector<Function*> functions() const { return {}; }

  /// Called once, with the GPU current. `explain` leaves it out.
  virtual void prepare(const Gpu& /*gpu*/) {}

  std::vector<std::string> sources() const override;
};

/// Sends work straight to a stream.
class GpuQueue : public Queue {
 public:
  GpuQueue(const Gpu& gpu, CUstream stream, std::byte* control, const Poll& poll)
      : Queue(poll), gpu_(gpu), stream_(stream), control_(control) {}

  static GpuQueue& of(const Frame& frame) { return static_cast<GpuQueue&>(frame.queue); }

  void launch(const Function& function, Grid grid, const Arguments& arguments, const Frame& frame);
  virtual void call(const LibraryCall& callee, std::span<const Address> addresses);

  /// An argument that points into an input or an output.
  struct Moving {
    int position;
    Address address;
  };

 protected:
  virtual void submit(const Function& function, Grid grid, Parameters& parameters,
                      std::span<const Moving> moving);

  const Gpu& gpu() const { return gpu_; }
  CUstream stream() const { return stream_; }

 private:
  const Gpu& gpu_;
  CUstream stream_;
  std::byte* control_;
};

/// One launch of one of our kernels.
struct KernelLaunch {
  FunctionPtr function;
  Grid grid;
  Arguments arguments;
};

/// A step that is a fixed list of those.
class KernelSequence : public GpuLaunch {
 public:
  KernelSequence(std::vector<KernelLaunch> calls, int64_t scratch_bytes,
                 std::function<std::string()> describe)
      : calls_(std::move(calls)), scratch_bytes_(scratch_bytes), describe_(std::move(describe)) {}

  void run(const Frame& frame) const override;
  int64_t scratch_bytes() const override { return scratch_bytes_; }
  std::string schedule() const override { return describe_(); }
  std::vector<Function*> functions() const override;

  /// Has a kernel that other sizes would use compiled with these, so that those never wait for it.
  void add_spare(FunctionPtr function) { spares_.push_back(std::move(function)); }

 private:
  std::vector<KernelLaunch> calls_;
  std::vector<FunctionPtr> spares_;
  int64_t scratch_bytes_;
  std::function<std::string()> describe_;
};

}  // namespace onnxfuse::backend::cuda
