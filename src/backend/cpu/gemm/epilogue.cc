#include "backend/cpu/gemm/epilogue.h"

namespace onnxfuse::backend::cpu {

Epilogue::Epilogue(const Kernel& kernel, const Binder& binder, int64_t rows, int64_t stride)
    : stride_(stride), columns_(binder.sizes()(kernel.axes[1].extent)) {
  const Space space(kernel, binder.sizes());
  for (int i = 0; i < length(kernel.accesses) && length(streams_) < Matrices::kMost; ++i) {
    const Access& access = kernel.accesses[i];
    if (access.buffer >= 0 && space.axes[0].strides[i] == columns_ && space.axes[1].strides[i] == 1)
      streams_.push_back({binder.place(access), static_cast<int64_t>(size_of(access.type))});
  }
  if (!is_simple(kernel)) {
    program_.emplace(kernel, Tiling::for_blocks(space, rows, stride), binder, stride);
    return;
  }
  const auto place = [&](const Access* access) {
    return access != nullptr ? std::optional(binder.place(*access)) : std::nullopt;
  };
  const compiler::SimpleEpilogue simple = *compiler::as_simple_epilogue(kernel);
  simple_ = {simple.activation, place(simple.bias), place(simple.residual), *place(simple.result)};
}

bool Epilogue::is_simple(const Kernel& kernel) {
  const std::optional<compiler::SimpleEpilogue> simple = compiler::as_simple_epilogue(kernel);
  return simple && simple->result->type == DType::Float32;
}

Epilogue::Runner::Runner(const Epilogue& epilogue, const Frame& frame)
    : epilogue_(epilogue), frame_(frame) {
  if (epilogue.program_) tiles_.emplace(*epilogue.program_, frame);
}

void Epilogue::Runner::finish(std::byte* products, int64_t row, int64_t rows, int64_t column,
                              int64_t columns) {
  if (tiles_) return tiles_->run_block(products, row, rows, column, columns);
  finishing_at(row, column)
      ->run(reinterpret_cast<const float*>(products), epilogue_.stride_, rows, columns);
}

std::optional<Finishing> Epilogue::Runner::finishing_at(int64_t row, int64_t column) const {
  if (!epilogue_.simple_) return std::nullopt;
  const auto& [activation, bias, residual, result] = *epilogue_.simple_;
  const int64_t corner = row * epilogue_.columns_ + column;
  return Finishing{activation, bias ? frame_[*bias].as<float>() + column : nullptr,
                   residual ? frame_[*residual].as<float>() + corner : nullptr,
                   frame_[result].as<float>() + corner, epilogue_.columns_};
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
