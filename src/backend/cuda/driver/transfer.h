// Copies to and from a GPU, declared without NVIDIA's headers so that any layer can ask for them.
#pragma once

#include "onnxfuse/tensor.h"

namespace onnxfuse::backend::cuda {

/// These wait for the copy. An upload may be from that GPU too, and a download keeps the strides.
Tensor upload(const Tensor& dense, int index);
Tensor download(const Tensor& tensor);

/// Pooled memory, and copies of it, in the order of the default stream. Either address of a copy
/// may be the host's. The source has been read when the call returns.
void* allocate_in_order(int index, size_t bytes);
void free_in_order(int index, void* memory);
void copy_in_order(int index, void* to, const void* from, size_t bytes, bool waits);

}  // namespace onnxfuse::backend::cuda
