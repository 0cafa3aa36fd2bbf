// What lets ONNX Runtime keep tensors on the GPU. All of it goes in the order of the default
// stream, as the groups' runs do.
#pragma once

#include "ort/boundary.h"

namespace onnxfuse::ort {

Ort::MemoryInfo describe_gpu_memory(int index);

class GpuAllocator : public OrtAllocator {
 public:
  explicit GpuAllocator(int index);

 private:
  int index_;
  Ort::MemoryInfo info_;
};

/// It has no state, and lasts as long as the library.
OrtDataTransferImpl& data_transfer();

/// The kernels that ONNX Runtime puts between its own nodes and a group on the GPU.
Ort::KernelRegistry make_copy_kernels();

}  // namespace onnxfuse::ort
