// Rows that need no kernel of their own, and so suit any device.
#pragma once

#include "backend/table.h"

namespace onnxfuse::backend {

using Preference = std::function<bool(ir::Value call)>;

TableRow reduction_row(Preference is_preferred);
TableRow window_reduction_row(Preference is_preferred);
TableRow bytes_as_floats_row();
TableRow byte_images_as_floats_row();

/// One row times a constant matrix only streams the matrix, which a fused reduction does best.
bool streams_weights(ir::Value matmul);

}  // namespace onnxfuse::backend
