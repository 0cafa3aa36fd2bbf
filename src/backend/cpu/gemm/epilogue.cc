#include "backend/cpu/gemm/epilogue.h"

namespace onnxfuse::backend::cpu {

Epilogue::Epilogue(const Kernel& kernel, const Binder& binder, int64_t rows, int64_t stride)
    : stride_(stride),
      columns_(binder.sizes()(kernel.axes[1].extent)),
      routine_(EpilogueRoutine::of(kernel, binder)) {
  const Space space(kernel, binder.sizes());
  for (int i = 0; i < length(kernel.accesses) && length(streams_) < Matrices::kMost; ++i) {
    const Access& access = kernel.accesses[i];
    if (access.buffer >= 0 && space.axes[0].strides[i] == columns_ && space.axes[1].strides[i] == 1)
      streams_.push_back({binder.place(access), static_cast<int64_t>(size_of(access.type))});
  }
  if (!routine_) program_.emplace(kernel, Tiling::for_blocks(space, rows, stride), binder, stride);
}

Epilogue::Runner::Runner(const Epilogue& epilogue, const Frame& frame)
    : epilogue_(epilogue), frame_(frame) {
  if (epilogue.program_) tiles_.emplace(*epilogue.program_, frame);
}

void Epilogue::Runner::finish(std::byte* products, int64_t row, int64_t rows, int64_t column,
                              int64_t columns) {
  if (tiles_) return tiles_->run_block(products, row, rows, column, columns);
  epilogue_.routine_->run(frame_, products, epilogue_.stride_, row, rows, column, columns);
}

Matrices Epilogue::Runner::matrices_at(int64_t row, int64_t column) const {
  Matrices matrices;
  for (const auto& [place, bytes] : epilogue_.streams_) {
    const int64_t row_bytes = epilogue_.columns_ * bytes;
    matrices.each[matrices.count++] = {frame_[place].pointer + row * row_bytes + column * bytes,
                                       row_bytes, bytes};
  }
  return matrices;
}

}  // namespace onnxfuse::backend::cpu
