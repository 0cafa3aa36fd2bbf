#include "backend/cuda/driver/driver.h"

#include <array>
#include <map>
#include <mutex>

#include "core/fail.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr int kOldestDriver = 12040;
constexpr int kOldestArchitecture = 75;
constexpr std::string_view kInstallDriver = "install NVIDIA's driver, version 550 or later";

std::string error_text(const Driver& api, CUresult result) {
  const char* name = "an unknown error";
  const char* meaning = "";
  api.cuGetErrorName(result, &name);
  api.cuGetErrorString(result, &meaning);
  return fmt::format("{} ({})", meaning != nullptr ? meaning : "", name != nullptr ? name : "");
}

CUdevice device_at(int index) {
  const int count = gpu_count();
  if (index >= count) {
    fail<DeviceError>("there is no cuda:{}; this process sees {} GPUs (see CUDA_VISIBLE_DEVICES)",
                      index, count);
  }
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, index), "finding the GPU");
  return device;
}

}  // namespace

NvidiaLibrary Driver::open() {
  NvidiaLibrary library("NVIDIA's driver", {kDriverFile}, kInstallDriver);
  if (const int version = driver_version().value_or(0); version < kOldestDriver) {
    fail<DeviceError>("NVIDIA's driver supports CUDA {}.{}, which is older than 12.4; {}",
                      version / 1000, version % 1000 / 10, kInstallDriver);
  }
  return library;
}

const Driver& driver() {
  static const Driver& api = []() -> const Driver& {
    // Never destroyed, for tensors may be released while the process exits.
    auto opened = std::make_unique<Driver>();
    if (const CUresult result = opened->cuInit(0); result != CUDA_SUCCESS) {
      fail<DeviceError>("CUDA cannot start: {}; see whether nvidia-smi lists a GPU",
                        error_text(*opened, result));
    }
    return *opened.release();
  }();
  return api;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  const std::string message = fmt::format("{} failed: {}", action, error_text(driver(), result));
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    fail<OutOfMemoryError>("{}; free some GPU memory", message);
  throw DeviceError(message);
}

int gpu_count() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting GPUs");
  return count;
}

GpuTraits traits_of(int index) {
  const CUdevice device = device_at(index);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device), "asking about the GPU");
    return value;
  };
  std::array<char, 256> name{};
  std::array<char, 32> bus{};
  size_t memory = 0;
  check(driver().cuDeviceGetName(name.data(), name.size(), device), "asking about the GPU");
  check(driver().cuDeviceGetPCIBusId(bus.data(), bus.size(), device), "asking about the GPU");
  check(driver().cuDeviceTotalMem(&memory, device), "asking about the GPU");
  GpuTraits traits{
      .name = name.data(),
      .architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .threads_per_multiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
      .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .memory_bytes = static_cast<int64_t>(memory),
      .pci_bus_id = bus.data()};
  if (traits.architecture < kOldestArchitecture) {
    fail<DeviceError>("{} has compute capability {:.1f}; use a GPU of 7.5 or later", traits.name,
                      traits.architecture / 10.0);
  }
  if (const std::optional<GpuTraits> older = GpuTraits::emulated()) {
    traits.architecture = std::min(traits.architecture, older->architecture);
    traits.shared_bytes_per_block =
        std::min(traits.shared_bytes_per_block, older->shared_bytes_per_block);
    traits.threads_per_multiprocessor =
        std::min(traits.threads_per_multiprocessor, older->threads_per_multiprocessor);
  }
  return traits;
}

Gpu& Gpu::get(int index) {
  static std::mutex mutex;
  static auto& gpus = *new std::map<int, Gpu>;
  const std::scoped_lock lock(mutex);
  const auto found = gpus.find(index);
  return found != gpus.end() ? found->second : gpus.emplace(index, Gpu(index)).first->second;
}

Gpu::Gpu(int index) : index_(index), traits_(traits_of(index)) {
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_at(index)), "opening the GPU");
  const OnGpu current(*this);
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, index}};
  check(driver().cuMemPoolCreate(&pool_, &properties), "making a memory pool");
  // Enough that small results which come and go need no call to the kernel driver.
  cuuint64_t kept_bytes = 64 << 20;
  check(driver().cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
        "making a memory pool");
  check(driver().cuStreamCreate(&cleanup_stream_, CU_STREAM_NON_BLOCKING), "making a stream");
}

void Gpu::trim() const {
  const OnGpu current(*this);
  driver().cuStreamSynchronize(cleanup_stream_);
  driver().cuMemPoolTrimTo(pool_, 0);
}

// The calls that are meant for this invalidate every capture in the context. But the driver cannot
// know which kernels use a plain allocation, so it waits for them all before it unmaps one.
void Gpu::wait_for_all_streams() const {
  constexpr size_t kPageBytes = 2 << 20;
  const OnGpu current(*this);
  CUdeviceptr page = 0;
  if (driver().cuMemAlloc(&page, kPageBytes) == CUDA_SUCCESS) {
    driver().cuMemFree(page);
  } else {
    driver().cuCtxSynchronize();
  }
}

OnGpu::OnGpu(const Gpu& gpu) {
  driver().cuCtxPushCurrent(gpu.context());
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

OnGpu::~OnGpu() {
  CUcontext popped = nullptr;
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
  driver().cuCtxPopCurrent(&popped);
}

Owned<CUstream> make_stream(const Gpu& gpu) {
  const OnGpu current(gpu);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "making a stream");
  return own(gpu, stream, driver().cuStreamDestroy);
}

StreamId identify(CUstream stream) {
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "asking about a stream");
  return StreamId{id};
}

bool is_read_in_place(const void* memory) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;  // Stays so for pageable memory, which the driver does not know.
  void* answer = &type;
  driver().cuPointerGetAttributes(1, &attribute, &answer, to_handle(memory));
  return type != 0;
}

bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return driver().cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace onnxfuse::backend::cuda
