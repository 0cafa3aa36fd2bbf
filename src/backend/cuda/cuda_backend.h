// All that other layers see of CUDA. A build without NVIDIA's headers has the same functions.
#pragma once

#include "backend/backend.h"
#include "onnxfuse/session.h"

namespace onnxfuse::backend::cuda {

/// Throws `DeviceError`, with the remedy, if the GPU cannot be used.
std::unique_ptr<Backend> make_backend(int index, const Options& options);

/// A back end that binds, for `explain`, but never runs. Without that GPU it stands for an H100.
std::unique_ptr<Backend> make_describer(int index, const Options& options);

/// The same for an architecture such as "sm_75".
std::unique_ptr<Backend> make_describer(std::string_view architecture, const Options& options);

/// See `DeviceScope`, which lasts as long as the result.
std::shared_ptr<void> make_current(int index);

/// Warns if there are GPUs but none can be used.
std::optional<int> first_usable_gpu(const std::function<void(const std::string&)>& warn);

std::vector<Component> devices();
std::vector<Component> libraries();

/// See `check_cuda_source`.
void check_source(const std::string& source, std::string_view architecture);

/// These wait for the copy. An upload may be from that GPU too, and a download keeps the strides.
Tensor upload(const Tensor& dense, int index);
Tensor download(const Tensor& tensor);

/// Pooled memory, and copies of it, in the order of the default stream. Either address of a copy
/// may be the host's. The source has been read when the call returns.
void* allocate_in_order(int index, size_t bytes);
void free_in_order(int index, void* memory);
void copy_in_order(int index, void* to, const void* from, size_t bytes, bool waits);

}  // namespace onnxfuse::backend::cuda
