#include <algorithm>
#include <cmath>

#include "backend/cpu/launches.h"
#include "backend/cpu/simd/scratch.h"
#include "core/util.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/determinant.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

// Several rows share each load of the leading one.
template <int kRows, typename T>
HWY_INLINE void eliminate(T* rows, int64_t stride, const T* leading, int64_t last) {
  const Tag<T> d;
  std::array<Vector<T>, kRows> factors;
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) factors[i] = hn::Set(d, rows[i * stride + last] / leading[last]);
  for (int64_t column = 0; column < last; column += kLanes<T>) {
    const Vector<T> lead = hn::Load(d, leading + column);
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) {
      T* const at = rows + i * stride + column;
      hn::Store(hn::NegMulAdd(factors[i], lead, hn::Load(d, at)), d, at);
    }
  }
}

// From the last column on, so that what is left of each row starts where the row does.
template <typename T>
void determinant_of(const std::byte* matrix, int64_t size, std::byte* result) {
  const int64_t stride = round_up(size, kLanes<T>);
  auto* const rows =
      reinterpret_cast<T*>(thread_scratch(ScratchUse::Products, size * stride * sizeof(T)));
  const auto row = [&](int64_t index) { return rows + index * stride; };
  for (int64_t i = 0; i < size; ++i)
    std::fill_n(std::copy_n(reinterpret_cast<const T*>(matrix) + i * size, size, row(i)),
                stride - size, 0);

  T product = 1;
  for (int64_t last = size - 1; last >= 0; --last) {
    int64_t best = last;
    T pivot = row(last)[last];
    for (int64_t i = 0; i < last; ++i) {
      const T candidate = row(i)[last];
      if (std::abs(candidate) <= std::abs(pivot) || std::isnan(pivot)) continue;
      best = i;
      pivot = candidate;
    }
    product *= best == last ? pivot : -pivot;
    if (best != last) std::swap_ranges(row(best), row(best) + last + 1, row(last));
    if (pivot == 0) continue;
    int64_t i = 0;
    for (; i + 4 <= last; i += 4) eliminate<4>(row(i), stride, row(last), last);
    for (; i < last; ++i) eliminate<1>(row(i), stride, row(last), last);
  }
  *reinterpret_cast<T*>(result) = product;
}

}  // namespace

auto* find_determinant(DType type) {
  return type == DType::Float32 ? determinant_of<float> : determinant_of<double>;
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(find_determinant);

namespace {

class DeterminantLaunch : public Launch {
 public:
  DeterminantLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : matrices_(binder.array(call.inputs[0])),
        result_(binder.array(call.outputs[0]).place),
        determinant_of_(HWY_DYNAMIC_DISPATCH(find_determinant)(matrices_.type)),
        pool_(pool) {}

  void run(const Frame& frame) const override {
    const int64_t size = matrices_.shape[1];
    const size_t width = size_of(matrices_.type);
    pool_.run_ranges(matrices_.shape[0], std::pow(size + 8, 3) / 12,
                     [&](int64_t begin, int64_t end) {
                       for (int64_t i = begin; i < end; ++i)
                         determinant_of_(frame[matrices_.place].pointer + i * size * size * width,
                                         size, frame[result_].pointer + i * width);
                     });
  }

  std::string schedule() const override {
    return fmt::format("{0} of {1} x {1}", matrices_.shape[0], matrices_.shape[1]);
  }

 private:
  Array matrices_;
  Place result_;
  void (*determinant_of_)(const std::byte* matrix, int64_t size, std::byte* result);
  ThreadPool& pool_;
};

}  // namespace

LaunchPtr bind_determinant(const Call& call, const Binder& binder, ThreadPool& pool) {
  return std::make_shared<DeterminantLaunch>(call, binder, pool);
}

}  // namespace onnxfuse::backend::cpu
#endif
