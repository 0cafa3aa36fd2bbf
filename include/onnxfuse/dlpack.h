// Tensors shared with other libraries through DLPack, whose own header defines these structures.
#pragma once

#include "onnxfuse/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace onnxfuse {

/// These take `managed` over, even if they throw. One that is to be written may not be a copy.
ONNXFUSE_API Tensor from_dlpack(DLManagedTensorVersioned* managed, bool is_written = false);
ONNXFUSE_API Tensor from_dlpack(DLManagedTensor* managed);

/// The taker calls the result's deleter. DLPack cannot hold the types narrower than a byte.
ONNXFUSE_API DLManagedTensorVersioned* to_dlpack(const Tensor& tensor, bool is_copy = false);
ONNXFUSE_API DLManagedTensor* to_unversioned_dlpack(const Tensor& tensor);

/// Calls the deleter.
ONNXFUSE_API void release(DLManagedTensorVersioned* managed);
ONNXFUSE_API void release(DLManagedTensor* managed);

}  // namespace onnxfuse
