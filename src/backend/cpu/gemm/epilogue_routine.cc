#include "backend/cpu/gemm/epilogue_routine.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/gemm/epilogue_routine.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

using Activation = compiler::SimpleEpilogue::Activation;

template <Activation kActivation>
HWY_INLINE Vector<float> activate(Vector<float> x) {
  if constexpr (kActivation == Activation::Relu) return maximum(x, splat(x, 0));
  if constexpr (kActivation == Activation::None) return x;
  // If `x` is NaN so is the product, whatever the gate.
  const auto line = hn::MulAdd(x, splat(x, 1.0F / 6), splat(x, 0.5F));
  return x * hn::Min(hn::Max(line, splat(x, 0)), splat(x, 1));
}

// Rows of whole vectors, with nothing to decide within a row.
template <Activation kActivation, bool kHasBias, bool kHasResidual>
void finish_whole_vectors(const EpilogueRoutine::Piece& piece) {
  const Tag<float> d;
  auto [products, stride, rows, columns, bias, residual, result, result_stride] = piece;
  for (int64_t row = 0; row < rows; ++row, products += stride) {
#pragma GCC unroll 2
    for (int64_t column = 0; column < columns; column += kLanes<float>) {
      const int64_t at = row * result_stride + column;
      auto x = hn::LoadU(d, products + column);
      if constexpr (kHasBias) x = x + hn::LoadU(d, bias + column);
      if constexpr (kHasResidual) x = x + hn::LoadU(d, residual + at);
      hn::StoreU(activate<kActivation>(x), d, result + at);
    }
  }
}

template <Activation kActivation>
void finish(const EpilogueRoutine::Piece& piece) {
  const Tag<float> d;
  auto [products, stride, rows, columns, bias, residual, result, result_stride] = piece;
  if (columns % kLanes<float> == 0 && columns > 16) {
    if (bias == nullptr)
      return residual == nullptr ? finish_whole_vectors<kActivation, false, false>(piece)
                                 : finish_whole_vectors<kActivation, false, true>(piece);
    return residual == nullptr ? finish_whole_vectors<kActivation, true, false>(piece)
                               : finish_whole_vectors<kActivation, true, true>(piece);
  }
  const int64_t ahead = std::max<int64_t>(rows, 18) * result_stride;
  // With at least one whole vector, the last overlaps the one before it.
  const int64_t last = columns - kLanes<float>;
  alignas(kVectorBytes) std::array<float, kLanes<float>> spare{};
  const auto read = [&](const float* from) HWY_ATTR {
    if (last < 0) copy_few(from, columns, spare.data());
    return hn::LoadU(d, last < 0 ? spare.data() : from);
  };
  for (int64_t row = 0; row < rows; ++row, products += stride) {
    for (int64_t next = 0; next < columns; next += kLanes<float>) {
      const int64_t column = std::max<int64_t>(std::min(next, last), 0);
      const int64_t at = row * result_stride + column;
      auto x = hn::LoadU(d, products + column);
      if (bias != nullptr) x = x + read(bias + column);
      if (residual != nullptr) {
        __builtin_prefetch(residual + at + ahead);
        x = x + read(residual + at);
      }
      __builtin_prefetch(result + at + ahead, 1);
      hn::StoreU(activate<kActivation>(x), d, last < 0 ? spare.data() : result + at);
      if (last < 0) copy_few(spare.data(), columns, result + at);
    }
  }
}

}  // namespace

EpilogueRoutine::Routine find_epilogue(Activation activation) {
  if (activation == Activation::None) return finish<Activation::None>;
  return activation == Activation::Relu ? finish<Activation::Relu> : finish<Activation::HardSwish>;
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_epilogue);

std::optional<EpilogueRoutine> EpilogueRoutine::of(const Kernel& epilogue, const Binder& binder) {
  const std::optional<compiler::SimpleEpilogue> simple = compiler::as_simple_epilogue(epilogue);
  if (!simple || simple->result->type != DType::Float32) return std::nullopt;
  EpilogueRoutine routine;
  routine.routine_ = HWY_DYNAMIC_DISPATCH(find_epilogue)(simple->activation);
  if (simple->bias != nullptr) routine.bias_ = binder.place(*simple->bias);
  if (simple->residual != nullptr) routine.residual_ = binder.place(*simple->residual);
  routine.result_ = binder.place(*simple->result);
  routine.width_ = binder.sizes()(epilogue.axes[1].extent);
  return routine;
}

void EpilogueRoutine::run(const Frame& frame, const std::byte* products, int64_t stride,
                          int64_t row, int64_t rows, int64_t column, int64_t columns) const {
  const int64_t corner = row * width_ + column;
  routine_({reinterpret_cast<const float*>(products), stride, rows, columns,
            bias_ ? frame[*bias_].as<float>() + column : nullptr,
            residual_ ? frame[*residual_].as<float>() + corner : nullptr,
            frame[result_].as<float>() + corner, width_});
}

}  // namespace onnxfuse::backend::cpu
#endif
