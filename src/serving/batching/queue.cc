#include "serving/batching/queue.h"

#include <algorithm>

namespace onnxfuse::batching {
namespace {

// Looking further finds more requests of a like length, but keeps the queue locked for longer.
constexpr int64_t kMostPassedOver = 1024;

}  // namespace

std::vector<RequestPtr> take_batch(Queue& queue, const Bounds& bounds) {
  std::vector<RequestPtr> batch{std::move(queue.front())};
  queue.pop_front();
  const Request& first = *batch[0];
  if (first.kind.empty() || queue.empty()) return batch;

  Extent extent(first);
  int64_t own_positions = positions_of(first);
  const auto fits = [&](const Request& request) {
    if (request.kind != first.kind || extent.rows + request.rows > bounds.rows) return false;
    const int64_t positions = extent.positions_with(request);
    return positions <= bounds.positions &&
           static_cast<double>(positions - bounds.free_positions) <=
               bounds.growth * static_cast<double>(own_positions + positions_of(request));
  };
  auto next = queue.begin();
  for (int64_t passed_over = 0;
       next != queue.end() && extent.rows < bounds.rows && passed_over < kMostPassedOver; ++next) {
    if (!fits(**next)) {
      ++passed_over;
      continue;
    }
    extent.include(**next);
    own_positions += positions_of(**next);
    batch.push_back(std::move(*next));
  }
  queue.erase(std::remove(queue.begin(), next, nullptr), next);
  return batch;
}

std::vector<RequestPtr> take_late(Queue& queue) {
  const Deadline now = Deadline::clock::now();
  std::vector<RequestPtr> late;
  for (RequestPtr& request : queue) {
    request->error = request->reason_to_drop(now);
    if (request->error) late.push_back(std::move(request));
  }
  std::erase(queue, nullptr);
  return late;
}

}  // namespace onnxfuse::batching
