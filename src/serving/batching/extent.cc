#include "serving/batching/extent.h"

#include "core/limits.h"
#include "core/util.h"

namespace onnxfuse::batching {
namespace {

// It saturates, for requests that are each long on another axis could overflow it.
template <typename SizeOf>
int64_t most_positions(std::span<const Part> parts, int64_t rows, SizeOf size_of) {
  double most = 1;
  for (int part = 0; part < length(parts); ++part) {
    double positions = 1;
    for (int axis = 1; axis < parts[part].tensor->rank(); ++axis) {
      if (parts[part].rule->pads(axis)) positions *= static_cast<double>(size_of(part, axis));
    }
    most = std::max(most, positions);
  }
  return static_cast<int64_t>(
      std::min(most * static_cast<double>(rows), static_cast<double>(limits::kElements)));
}

}  // namespace

Extent::Extent(const Request& first)
    : parts(first.parts),
      shapes(map_to_vector(parts, [](const Part& part) { return part.tensor->shape(); })),
      rows(first.rows) {}

void Extent::include(const Request& request) {
  rows += request.rows;
  for (size_t part = 0; part < parts.size(); ++part) {
    if (!parts[part].rule->has_rows) continue;
    Shape& shape = shapes[part];
    std::ranges::transform(shape, request.parts[part].tensor->shape(), shape.begin(),
                           std::ranges::max);
    shape[0] = rows;
  }
}

int64_t Extent::positions() const {
  return most_positions(parts, rows, [&](int part, int axis) { return shapes[part][axis]; });
}

int64_t Extent::positions_with(const Request& request) const {
  return most_positions(parts, rows + request.rows, [&](int part, int axis) {
    return std::max(shapes[part][axis], request.parts[part].tensor->shape()[axis]);
  });
}

int64_t positions_of(const Request& request) {
  return most_positions(request.parts, request.rows, [&](int part, int axis) {
    return request.parts[part].tensor->shape()[axis];
  });
}

}  // namespace onnxfuse::batching
