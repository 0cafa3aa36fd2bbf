// The GPU's products.
#pragma once

#include "backend/cuda/runtime/setting.h"
#include "backend/table.h"

namespace onnxfuse::backend::cuda {

/// Each of our own products has a kernel for compute capability 9.0, and one for any GPU.
enum class MainLoop : uint8_t { Wgmma, Mma };

/// What all their rows have in common.
TableRow own_product_row(MainLoop loop, const Setting& setting);

/// Whether the main loop has instructions for operands of the call's types.
bool multiplies(MainLoop loop, ir::Value call, const Setting& setting);

TableRow dense_product_row(MainLoop loop, const Setting& setting);
TableRow quantized_product_row(MainLoop loop, const Setting& setting);

}  // namespace onnxfuse::backend::cuda
