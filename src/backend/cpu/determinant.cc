#include <cmath>

#include "backend/cpu/launches.h"
#include "backend/cpu/simd/routines.h"
#include "backend/cpu/simd/scratch.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// Each step writes what is left as a smaller dense matrix, so rows are swapped only by where they
// are read from.
template <typename T>
T determinant_of(const T* matrix, int64_t size, Routine multiply_add) {
  T* const factors = reinterpret_cast<T*>(
      thread_scratch(ScratchUse::Products, (2 * size + 1) * size * sizeof(T) + kVectorBytes));
  T product = 1;
  for (int64_t n = size; n > 0; --n) {
    int64_t best = 0;
    for (int64_t row = 1; row < n; ++row) {
      if (std::abs(matrix[row * n]) > std::abs(matrix[best * n])) best = row;
    }
    const T pivot = matrix[best * n];
    // Taking a row out from under the others moves it past each of them.
    product *= best % 2 == 0 ? pivot : -pivot;
    for (int64_t row = 0; row < n; ++row) factors[row] = pivot == 0 ? 0 : -matrix[row * n] / pivot;

    T* const rest = factors + size + n % 2 * size * size;
    const auto strip = [](const T* data, int64_t stride, bool is_splat = false) {
      return Strip{reinterpret_cast<std::byte*>(const_cast<T*>(data)), stride * int64_t{sizeof(T)},
                   is_splat};
    };
    const auto eliminate_rows = [&](int64_t first, int64_t count, T* to) {
      multiply_add({count,
                    n - 1,
                    strip(to, n - 1),
                    {strip(factors + first, 1, true), strip(matrix + best * n + 1, 0),
                     strip(matrix + first * n + 1, n)},
                    {reinterpret_cast<const std::byte*>(factors)}});
    };
    eliminate_rows(0, best, rest);
    eliminate_rows(best + 1, n - 1 - best, rest + best * (n - 1));
    matrix = rest;
  }
  return product;
}

class DeterminantLaunch : public Launch {
 public:
  DeterminantLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : matrices_(binder.array(call.inputs[0])),
        result_(binder.array(call.outputs[0]).place),
        multiply_add_(find_map(ir::Op::MulAdd, matrices_.type)),
        pool_(pool) {}

  void run(const Frame& frame) const override {
    matrices_.type == DType::Float32 ? run_as<float>(frame) : run_as<double>(frame);
  }

  std::string schedule() const override {
    return fmt::format("{0} of {1} x {1}", matrices_.shape[0], matrices_.shape[1]);
  }

 private:
  template <typename T>
  void run_as(const Frame& frame) const {
    const int64_t size = matrices_.shape[1];
    const double cycles = std::pow(size + 8, 3) / 12;
    pool_.run_ranges(matrices_.shape[0], cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        frame[result_].as<T>()[i] =
            determinant_of(frame[matrices_.place].as<T>() + i * size * size, size, multiply_add_);
    });
  }

  Array matrices_;
  Place result_;
  Routine multiply_add_;
  ThreadPool& pool_;
};

}  // namespace

LaunchPtr bind_determinant(const Call& call, const Binder& binder, ThreadPool& pool) {
  return std::make_shared<DeterminantLaunch>(call, binder, pool);
}

}  // namespace onnxfuse::backend::cpu
