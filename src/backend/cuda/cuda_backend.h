// All that other layers see of CUDA. A build without NVIDIA's headers has the same functions.
#pragma once

#include "backend/backend.h"
#include "backend/cuda/driver/transfer.h"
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

/// The rows of an H100's table, to be listed but not asked.
std::vector<Implementation> implementations();

/// See `check_cuda_source`.
void check_source(const std::string& source, std::string_view architecture);

}  // namespace onnxfuse::backend::cuda
