// cuDNN's graph interface, in which everything is a descriptor with attributes.
#pragma once

#include <cudnn.h>

#include <mutex>
#include <span>
#include <vector>

#include "backend/cuda/driver/driver.h"

namespace onnxfuse::backend::cuda {

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const T& value) {
    if constexpr (requires { value.size(); }) {
      return set_array(name, type, std::ssize(value), static_cast<const void*>(value.data()));
    } else {
      return set_array(name, type, 1, static_cast<const void*>(&value));
    }
  }

  /// Keeps the parts alive.
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& parts);

  /// The first throws where the second gives false.
  Descriptor& finish();
  bool try_finish();

  template <typename T>
  std::vector<T> values(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        int64_t most) const {
    std::vector<T> found(most);
    found.resize(read(name, type, most, static_cast<void*>(found.data())));
    return found;
  }

  std::vector<Descriptor> parts(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                                int64_t most) const;

 private:
  Descriptor& set_array(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        int64_t count, const void* values);
  int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t most,
               void* values) const;

  std::shared_ptr<void> handle_;
  std::vector<Descriptor> parts_;
};

/// The sole use of a handle, which cuDNN lets no two threads share. Each GPU has one for planning
/// and one for running, so that runs do not wait for a plan to be made. The GPU must be current.
class CudnnLease {
 public:
  enum class Purpose : uint8_t { Planning, Running };

  CudnnLease(const Gpu& gpu, Purpose purpose);
  cudnnHandle_t handle() const { return handle_; }

 private:
  std::unique_lock<std::mutex> lock_;
  cudnnHandle_t handle_;
};

void execute(const Gpu& gpu, CUstream stream, const Descriptor& plan, const Descriptor& addresses);

}  // namespace onnxfuse::backend::cuda
