// Copying requests into a batch, and results out of it.
#pragma once

#include "backend/lane.h"
#include "serving/batching/extent.h"

namespace onnxfuse::batching {

/// The inputs of a batch, staged in the lane. Any rows that the extent has to spare repeat the
/// smallest request's first, which the model is sure to take if it takes that request.
Feeds join_requests(std::span<Request* const> requests, const Extent& extent, backend::Lane& lane);

/// A copy of the corner of `whole` that has this shape and begins at `first_row`.
Tensor cut_out(const Tensor& whole, int64_t first_row, const Shape& shape);

}  // namespace onnxfuse::batching
