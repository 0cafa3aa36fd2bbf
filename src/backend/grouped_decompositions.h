// Grouped matmuls in other primitives. Neither row waits for the host.
#pragma once

#include "backend/decompositions.h"

namespace onnxfuse::backend {

TableRow gathered_reduction_row(Preference is_preferred);
TableRow sorted_tiles_row();

/// Whether reading the weights once for each row costs less than copying them for each tile.
bool has_few_rows_per_group(ir::Value call);

}  // namespace onnxfuse::backend
