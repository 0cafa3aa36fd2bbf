#pragma once

#include <cuda.h>

#include <bit>
#include <memory>

#include "backend/cuda/driver/gpu.h"
#include "backend/cuda/driver/nvidia_library.h"
#include "onnxfuse/device.h"

namespace onnxfuse::backend::cuda {

struct Driver {
  static NvidiaLibrary open();

  NvidiaLibrary library = open();
  ONNXFUSE_IMPORT(cuInit);
  ONNXFUSE_IMPORT(cuDriverGetVersion);
  ONNXFUSE_IMPORT(cuGetErrorName);
  ONNXFUSE_IMPORT(cuGetErrorString);
  ONNXFUSE_IMPORT(cuDeviceGet);
  ONNXFUSE_IMPORT(cuDeviceGetCount);
  ONNXFUSE_IMPORT(cuDeviceGetName);
  ONNXFUSE_IMPORT(cuDeviceGetAttribute);
  ONNXFUSE_IMPORT(cuDeviceGetPCIBusId);
  ONNXFUSE_IMPORT(cuDeviceTotalMem);
  ONNXFUSE_IMPORT(cuDevicePrimaryCtxRetain);
  ONNXFUSE_IMPORT(cuCtxPushCurrent);
  ONNXFUSE_IMPORT(cuCtxPopCurrent);
  ONNXFUSE_IMPORT(cuCtxSynchronize);
  ONNXFUSE_IMPORT(cuThreadExchangeStreamCaptureMode);
  ONNXFUSE_IMPORT(cuStreamCreate);
  ONNXFUSE_IMPORT(cuStreamDestroy);
  ONNXFUSE_IMPORT(cuStreamGetId);
  ONNXFUSE_IMPORT(cuStreamSynchronize);
  ONNXFUSE_IMPORT(cuStreamWaitEvent);
  ONNXFUSE_IMPORT(cuStreamIsCapturing);
  ONNXFUSE_IMPORT(cuStreamBeginCapture);
  ONNXFUSE_IMPORT(cuStreamEndCapture);
  ONNXFUSE_IMPORT(cuStreamGetCaptureInfo);
  ONNXFUSE_IMPORT(cuEventCreate);
  ONNXFUSE_IMPORT(cuEventDestroy);
  ONNXFUSE_IMPORT(cuEventRecord);
  ONNXFUSE_IMPORT(cuEventQuery);
  ONNXFUSE_IMPORT(cuEventSynchronize);
  // The header's newer version of this takes the same arguments, and needs CUDA 12.8.
  decltype(&::cuEventElapsedTime) cuEventElapsedTime =
      library.find<decltype(&::cuEventElapsedTime)>("cuEventElapsedTime");
  ONNXFUSE_IMPORT(cuMemGetInfo);
  ONNXFUSE_IMPORT(cuMemAlloc);
  ONNXFUSE_IMPORT(cuMemFree);
  ONNXFUSE_IMPORT(cuPointerGetAttributes);
  ONNXFUSE_IMPORT(cuMemPoolCreate);
  ONNXFUSE_IMPORT(cuMemPoolSetAttribute);
  ONNXFUSE_IMPORT(cuMemPoolTrimTo);
  ONNXFUSE_IMPORT(cuMemAllocFromPoolAsync);
  ONNXFUSE_IMPORT(cuMemFreeAsync);
  ONNXFUSE_IMPORT(cuMemHostAlloc);
  ONNXFUSE_IMPORT(cuMemFreeHost);
  ONNXFUSE_IMPORT(cuMemcpyAsync);
  ONNXFUSE_IMPORT(cuMemcpy2DAsync);
  ONNXFUSE_IMPORT(cuMemsetD8Async);
  ONNXFUSE_IMPORT(cuMemsetD32Async);
  ONNXFUSE_IMPORT(cuModuleLoadData);
  ONNXFUSE_IMPORT(cuModuleUnload);
  ONNXFUSE_IMPORT(cuModuleEnumerateFunctions);
  ONNXFUSE_IMPORT(cuFuncLoad);
  ONNXFUSE_IMPORT(cuFuncSetAttribute);
  ONNXFUSE_IMPORT(cuTensorMapEncodeTiled);
  ONNXFUSE_IMPORT(cuTensorMapEncodeIm2col);
  ONNXFUSE_IMPORT(cuLaunchKernelEx);
  ONNXFUSE_IMPORT(cuLaunchHostFunc);
  ONNXFUSE_IMPORT(cuGraphAddEventRecordNode);
  ONNXFUSE_IMPORT(cuGraphAddDependencies);
  ONNXFUSE_IMPORT(cuGraphRemoveDependencies);
  ONNXFUSE_IMPORT(cuGraphDestroy);
  ONNXFUSE_IMPORT(cuGraphInstantiate);
  ONNXFUSE_IMPORT(cuGraphExecDestroy);
  ONNXFUSE_IMPORT(cuGraphExecKernelNodeSetParams);
  ONNXFUSE_IMPORT(cuGraphLaunch);
  ONNXFUSE_IMPORT(cuUserObjectCreate);
  ONNXFUSE_IMPORT(cuGraphRetainUserObject);
};

/// Opened and initialised when first used. Throws `DeviceError`.
const Driver& driver();

/// Throws `DeviceError`, saying that `action` failed.
void check(CUresult result, std::string_view action);

int gpu_count();
GpuTraits traits_of(int index);

/// A GPU that is in use. It lasts as long as the process, as its primary context does.
class Gpu {
 public:
  static Gpu& get(int index);

  int index() const { return index_; }
  const GpuTraits& traits() const { return traits_; }
  CUcontext context() const { return context_; }
  CUmemoryPool pool() const { return pool_; }

  /// Where memory is freed, after whatever still uses it.
  CUstream cleanup_stream() const { return cleanup_stream_; }

  /// Returns all freed memory to the driver.
  void trim() const;

  /// Waits for all that any stream has been given, and leaves any capture under way intact.
  void wait_for_all_streams() const;

 private:
  explicit Gpu(int index);

  int index_;
  GpuTraits traits_;
  CUcontext context_ = nullptr;
  CUmemoryPool pool_ = nullptr;
  CUstream cleanup_stream_ = nullptr;
};

/// Makes a GPU current for the calling thread, and keeps our calls from disturbing a capture that
/// another library has under way.
class OnGpu {
 public:
  explicit OnGpu(const Gpu& gpu);
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Owns a handle of the driver's, such as a `CUstream`.
template <typename Handle>
using Owned = std::shared_ptr<std::remove_pointer_t<Handle>>;

template <typename Handle, typename Result>
Owned<Handle> own(const Gpu& gpu, Handle handle, Result (*destroy)(Handle)) {
  return {handle, [&gpu, destroy](Handle doomed) {
            const OnGpu current(gpu);
            destroy(doomed);
          }};
}

/// One that does not wait for the default stream.
Owned<CUstream> make_stream(const Gpu& gpu);

bool is_capturing(CUstream stream);

/// Tells a stream from all others that the process ever has, which its handle does not: that of a
/// destroyed stream is given out again. Asking would break a capture of the stream.
enum class StreamId : uint64_t {};
StreamId identify(CUstream stream);

/// Whether the GPU reads this memory itself, so that a copy from it is not done when its call
/// returns.
bool is_read_in_place(const void* memory);

inline CUstream to_handle(Stream stream) {
  return stream == Stream{} ? CU_STREAM_LEGACY : std::bit_cast<CUstream>(stream);
}

inline CUdeviceptr to_handle(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace onnxfuse::backend::cuda
