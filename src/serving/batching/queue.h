#pragma once

#include <deque>

#include "serving/batching/extent.h"

namespace onnxfuse::batching {

/// The requests that wait, oldest first.
using Queue = std::deque<RequestPtr>;

/// Removes the oldest request, so that none starves, and those that can run with it.
std::vector<RequestPtr> take_batch(Queue& queue, const Bounds& bounds);

/// Removes those that are late, with their errors set.
std::vector<RequestPtr> take_late(Queue& queue);

}  // namespace onnxfuse::batching
