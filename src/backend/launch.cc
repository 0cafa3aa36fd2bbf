#include "backend/launch.h"

#include "core/util.h"

namespace onnxfuse::backend {

int64_t Array::size() const { return product_of(shape); }

Place Binder::place(int buffer, DType type, ir::Dim offset) const {
  used_buffers_.push_back(buffer);
  return {buffer, sizes_(offset) * static_cast<int64_t>(size_of(type))};
}

Array Binder::array(const Region& region) const {
  return {place(region.buffer, region.type, region.offset), region.type, sizes_(region.shape),
          sizes_(region.strides)};
}

int Binder::alignment(Place place) const {
  using Home = compiler::Buffer::Home;
  const compiler::Buffer& buffer = plan_.buffers[place.buffer];
  int base = kAlignment;
  if (buffer.home == Home::Input) base = alignments_[buffer.index];
  if (buffer.home == Home::Output) base = alignments_[plan_.inputs + buffer.index];
  return alignment_of(base | place.offset);
}

}  // namespace onnxfuse::backend
