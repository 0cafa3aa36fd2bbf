#include "ort/gpu_memory.h"

#include <climits>

#include "backend/cuda/cuda_backend.h"
#include "onnxfuse/provider.h"

namespace onnxfuse::ort {
namespace {

namespace cuda = backend::cuda;

bool is_host(const OrtMemoryDevice* device) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_CPU;
}

bool is_ours(const OrtMemoryDevice* device) {
  return Ort::GetEpApi().MemoryDevice_GetDeviceType(device) == OrtMemoryInfoDeviceType_GPU &&
         Ort::GetEpApi().MemoryDevice_GetVendorId(device) == kNvidia;
}

void copy_tensor(Ort::ConstValue from, Ort::UnownedValue to) {
  const OrtMemoryDevice* source = Ort::GetEpApi().Value_GetMemoryDevice(from);
  const OrtMemoryDevice* gpu = is_host(source) ? Ort::GetEpApi().Value_GetMemoryDevice(to) : source;
  cuda::copy_in_order(static_cast<int>(Ort::GetEpApi().MemoryDevice_GetDeviceId(gpu)),
                      to.GetTensorMutableRawData(), from.GetTensorRawData(),
                      from.GetTensorSizeInBytes(), !is_host(source));
}

OrtKernelImpl& copy_kernel() {
  static OrtKernelImpl kernel{
      .ort_version_supported = kApiVersion,
      .Compute =
          [](OrtKernelImpl*, OrtKernelContext* raw) noexcept {
            return guarded([&] {
              const Ort::KernelContext context(raw);
              const Ort::ConstValue from = context.GetInput(0);
              copy_tensor(from, context.GetOutput(0, from.GetTensorTypeAndShapeInfo().GetShape()));
            });
          },
      .Release = [](OrtKernelImpl*) noexcept {}};
  return kernel;
}

}  // namespace

Ort::MemoryInfo describe_gpu_memory(int index) {
  return {"Cuda",
          OrtMemoryInfoDeviceType_GPU,
          kNvidia,
          static_cast<uint32_t>(index),
          OrtDeviceMemoryType_DEFAULT,
          0,
          OrtDeviceAllocator};
}

GpuAllocator::GpuAllocator(int index)
    : OrtAllocator{kApiVersion}, index_(index), info_(describe_gpu_memory(index)) {
  Reserve = Alloc = [](OrtAllocator* self, size_t bytes) {
    void* memory = nullptr;
    quietly(
        [&] { memory = cuda::allocate_in_order(static_cast<GpuAllocator*>(self)->index_, bytes); });
    return memory;
  };
  Free = [](OrtAllocator* self, void* memory) {
    if (memory != nullptr)
      quietly([&] { cuda::free_in_order(static_cast<GpuAllocator*>(self)->index_, memory); });
  };
  Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
    return static_cast<const GpuAllocator*>(self)->info_;
  };
}

OrtDataTransferImpl& data_transfer() {
  static OrtDataTransferImpl transfer{
      .ort_version_supported = kApiVersion,
      .Release = [](OrtDataTransferImpl*) noexcept {},
      .CanCopy =
          [](const OrtDataTransferImpl*, const OrtMemoryDevice* from,
             const OrtMemoryDevice* to) noexcept {
            return is_ours(from) ? is_ours(to) || is_host(to) : is_host(from) && is_ours(to);
          },
      .CopyTensors =
          [](OrtDataTransferImpl*, const OrtValue** from, OrtValue** to, OrtSyncStream**,
             size_t count) noexcept {
            return guarded([&] {
              for (size_t i = 0; i < count; ++i)
                copy_tensor(Ort::ConstValue(from[i]), Ort::UnownedValue(to[i]));
            });
          }};
  return transfer;
}

Ort::KernelRegistry make_copy_kernels() {
  Ort::KernelRegistry registry;
  for (const bool is_upload : {true, false}) {
    Ort::KernelDefBuilder definition;
    definition.SetOperatorType(is_upload ? "MemcpyFromHost" : "MemcpyToHost")
        .SetDomain("")
        .SetSinceVersion(1, INT_MAX)
        .SetExecutionProvider(kProviderName);
    is_upload ? definition.SetInputMemType(0, OrtMemTypeCPUInput)
              : definition.SetOutputMemType(0, OrtMemTypeCPUOutput);
    const auto create = [](void*, const OrtKernelInfo*, OrtKernelImpl** kernel) -> OrtStatus* {
      *kernel = &copy_kernel();
      return nullptr;
    };
    Ort::ThrowOnError(registry.AddKernel(definition.Build(), create, nullptr));
  }
  return registry;
}

}  // namespace onnxfuse::ort
