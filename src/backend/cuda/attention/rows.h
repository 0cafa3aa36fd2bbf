// The GPU's attention.
#pragma once

#include "backend/cuda/attention/kernel_parts.h"
#include "backend/table.h"

namespace onnxfuse::backend::cuda {

TableRow hopper_attention_row(const Setting& setting);
TableRow flash_attention_row(const Setting& setting);

/// The launch of the latter, which the former uses for sizes that would leave its own kernel idle.
std::shared_ptr<KernelSequence> bind_flash_attention(const GpuAttention& at);

/// Has a launch compile the kernels that the flash row would use at other lengths.
void add_flash_spares(const GpuAttention& at, KernelSequence& launch);

}  // namespace onnxfuse::backend::cuda
