#pragma once

#include "serving/batching/request.h"

namespace onnxfuse::batching {

/// The sizes of a batch of requests of one kind.
struct Extent {
  explicit Extent(const Request& first);

  void include(const Request& request);

  /// Over the rows and the padded axes of the input that has most.
  int64_t positions() const;

  /// The same, if the request were included.
  int64_t positions_with(const Request& request) const;

  bool operator==(const Extent& other) const { return shapes == other.shapes; }

  std::span<const Part> parts;  // Of the first request.
  std::vector<Shape> shapes;    // For each of those.
  int64_t rows;
};

/// Those of the request by itself.
int64_t positions_of(const Request& request);

/// What a batch may hold.
struct Bounds {
  int64_t rows;
  int64_t positions;

  /// A request joins only if the batch then has at most `growth` times the positions that its
  /// requests have by themselves, and `free_positions` more.
  double growth;
  int64_t free_positions;
};

}  // namespace onnxfuse::batching
