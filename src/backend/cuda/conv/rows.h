// The GPU's convolutions.
#pragma once

#include "backend/cuda/gemm/rows.h"

namespace onnxfuse::backend::cuda {

/// Whether the groups of a convolution would fill little of a tile each.
bool has_narrow_groups(ir::Value call);

TableRow depthwise_tiles_row(const Setting& setting);
TableRow depthwise_patches_row(const Setting& setting);
TableRow implicit_product_row(MainLoop loop, const Setting& setting);

}  // namespace onnxfuse::backend::cuda
