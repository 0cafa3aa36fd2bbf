#include "backend/cuda/libraries/cudnn.h"

#include <map>
#include <mutex>

#include "backend/cuda/libraries/rows.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

struct Cudnn {
  NvidiaLibrary library{
      "cuDNN", {"libcudnn.so.9"}, "it is optional, and `pip install 'onnxfuse[cuda]'` installs it"};
  ONNXFUSE_IMPORT(cudnnGetVersion);
  ONNXFUSE_IMPORT(cudnnGetCudartVersion);
  ONNXFUSE_IMPORT(cudnnGetErrorString);
  ONNXFUSE_IMPORT(cudnnCreate);
  ONNXFUSE_IMPORT(cudnnSetStream);
  ONNXFUSE_IMPORT(cudnnBackendCreateDescriptor);
  ONNXFUSE_IMPORT(cudnnBackendDestroyDescriptor);
  ONNXFUSE_IMPORT(cudnnBackendSetAttribute);
  ONNXFUSE_IMPORT(cudnnBackendGetAttribute);
  ONNXFUSE_IMPORT(cudnnBackendFinalize);
  ONNXFUSE_IMPORT(cudnnBackendExecute);
};

const Cudnn& cudnn() {
  static const Cudnn api;
  return api;
}

void check_cudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail<DeviceError>("cuDNN failed: {}", cudnn().cudnnGetErrorString(status));
}

}  // namespace

bool has_cudnn() {
  static const bool kIsFound = [] {
    try {
      // Its file has one name, whichever CUDA it was built for.
      return cudnn().cudnnGetCudartVersion() / 1000 <=
             driver_version().value_or(CUDA_VERSION) / 1000;
    } catch (const DeviceError&) {
      return false;
    }
  }();
  return kIsFound;
}

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t handle = nullptr;
  check_cudnn(cudnn().cudnnBackendCreateDescriptor(type, &handle));
  handle_ = {handle, cudnn().cudnnBackendDestroyDescriptor};
}

Descriptor& Descriptor::set_array(cudnnBackendAttributeName_t name,
                                  cudnnBackendAttributeType_t type, int64_t count,
                                  const void* values) {
  check_cudnn(cudnn().cudnnBackendSetAttribute(get(), name, type, count, values));
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name,
                            const std::vector<Descriptor>& parts) {
  parts_ = concatenated(std::move(parts_), parts);
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR,
             map_to_vector(parts, std::mem_fn(&Descriptor::get)));
}

Descriptor& Descriptor::finish() {
  check_cudnn(cudnn().cudnnBackendFinalize(get()));
  return *this;
}

bool Descriptor::try_finish() {
  return cudnn().cudnnBackendFinalize(get()) == CUDNN_STATUS_SUCCESS;
}

int64_t Descriptor::read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         int64_t most, void* values) const {
  int64_t count = 0;
  check_cudnn(cudnn().cudnnBackendGetAttribute(get(), name, type, most, &count, values));
  return std::min(count, most);
}

std::vector<Descriptor> Descriptor::parts(cudnnBackendAttributeName_t name,
                                          cudnnBackendDescriptorType_t type, int64_t most) const {
  std::vector<Descriptor> found;
  while (std::ssize(found) < most) found.emplace_back(type).parts_ = {*this};
  auto handles = map_to_vector(found, std::mem_fn(&Descriptor::get));
  const int64_t count =
      read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most, static_cast<void*>(handles.data()));
  found.erase(found.begin() + count, found.end());
  return found;
}

CudnnLease::CudnnLease(const Gpu& gpu, Purpose purpose) {
  struct Guarded {
    std::mutex mutex;
    cudnnHandle_t handle = nullptr;
  };
  static std::mutex mutex;
  static std::map<std::pair<int, Purpose>, Guarded> handles;
  std::unique_lock finding(mutex);
  Guarded& guarded = handles[{gpu.index(), purpose}];
  finding.unlock();
  lock_ = std::unique_lock(guarded.mutex);
  if (guarded.handle == nullptr) check_cudnn(cudnn().cudnnCreate(&guarded.handle));
  handle_ = guarded.handle;
}

void execute(const Gpu& gpu, CUstream stream, const Descriptor& plan, const Descriptor& addresses) {
  const CudnnLease lease(gpu, CudnnLease::Purpose::Running);
  cudnnHandle_t handle = lease.handle();
  check_cudnn(cudnn().cudnnSetStream(handle, stream));
  const cudnnStatus_t status = cudnn().cudnnBackendExecute(handle, plan.get(), addresses.get());
  // The stream may be gone by the time that the handle is next used.
  check_cudnn(cudnn().cudnnSetStream(handle, nullptr));
  check_cudnn(status);
}

std::string cudnn_version() {
  const size_t version = cudnn().cudnnGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace onnxfuse::backend::cuda
