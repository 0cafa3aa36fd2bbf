#include "serving/batching/joining.h"

#include <cstring>

#include "core/util.h"

namespace onnxfuse::batching {
namespace {

std::byte* row_at(const Tensor& whole, int64_t row) {
  return static_cast<std::byte*>(whole.data()) +
         row * whole.strides()[0] * static_cast<int64_t>(size_of(whole.dtype()));
}

Tensor corner_of(const Tensor& whole, int64_t first_row, const Shape& shape) {
  return Tensor::wrap(whole.dtype(), shape, row_at(whole, first_row), {}, whole.strides());
}

// As for one sentence, which is the common case, and too short to be worth making a view for.
bool is_one_run(const Shape& corner, const Shape& whole) {
  int axis = 0;
  while (axis + 1 < length(corner) && corner[axis] == 1) ++axis;
  return std::equal(corner.begin() + axis + 1, corner.end(), whole.begin() + axis + 1);
}

void fill_with(const Tensor& dense, const Tensor& scalar) {
  auto* const bytes = static_cast<std::byte*>(dense.data());
  std::memcpy(bytes, scalar.data(), scalar.bytes());
  for (size_t done = scalar.bytes(), all = dense.bytes(); done < all; done *= 2)
    std::memcpy(bytes + done, bytes, std::min(done, all - done));
}

void paste(const Tensor& piece, const Tensor& whole, int64_t first_row) {
  if (is_one_run(piece.shape(), whole.shape())) {
    std::memcpy(row_at(whole, first_row), piece.data(), piece.bytes());
  } else {
    copy_elements(piece, corner_of(whole, first_row, piece.shape()));
  }
}

}  // namespace

Feeds join_requests(std::span<Request* const> requests, const Extent& extent, backend::Lane& lane) {
  const Request& smallest = **std::ranges::min_element(
      requests, {}, [](const Request* each) { return positions_of(*each) / each->rows; });
  Feeds feeds;
  for (size_t part = 0; part < extent.parts.size(); ++part) {
    const auto [rule, first] = extent.parts[part];
    if (!rule->has_rows) {
      feeds.emplace(rule->info->name, *first);
      continue;
    }
    const Tensor whole = lane.stage(first->dtype(), extent.shapes[part]);
    if (rule->fill) fill_with(whole, *rule->fill);
    int64_t row = 0;
    for (const Request* request : requests)
      paste(*request->parts[part].tensor, whole, std::exchange(row, row + request->rows));
    const Tensor spare = Storage::slice(*smallest.parts[part].tensor, 0, 0, 1);
    for (; row < extent.rows; ++row) paste(spare, whole, row);
    feeds.emplace(rule->info->name, whole);
  }
  return feeds;
}

Tensor cut_out(const Tensor& whole, int64_t first_row, const Shape& shape) {
  Tensor piece = Tensor::empty(whole.dtype(), shape);
  if (is_one_run(shape, whole.shape())) {
    std::memcpy(piece.data(), row_at(whole, first_row), piece.bytes());
  } else {
    copy_elements(corner_of(whole, first_row, shape), piece);
  }
  return piece;
}

}  // namespace onnxfuse::batching
