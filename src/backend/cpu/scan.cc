#include "backend/cpu/launches.h"
#include "backend/cpu/simd/scalar_math.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// The columns whose running totals one task keeps.
constexpr int64_t kBand = 512;

struct Band {
  const std::byte* from;
  std::byte* to;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

// Floats run in double, so that a long scan loses nothing that the result could show.
template <typename T, ir::Op kOp>
void scan_band(const Band& band) {
  using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  const auto* from = reinterpret_cast<const T*>(band.from);
  auto* to = reinterpret_cast<T*>(band.to);
  if (band.stride == 1) {
    Total total = to[0] = from[0];
    for (int64_t i = 1; i < band.rows; ++i) to[i] = total = combine<kOp, Total>(total, from[i]);
    return;
  }
  std::array<Total, kBand> totals;
  for (int64_t i = 0; i < band.columns; ++i) totals[i] = to[i] = from[i];
  for (int64_t row = 1; row < band.rows; ++row) {
    from += band.stride;
    to += band.stride;
    for (int64_t i = 0; i < band.columns; ++i) {
      to[i] = totals[i] = combine<kOp, Total>(totals[i], from[i]);
    }
  }
}

class ScanLaunch : public Launch {
 public:
  ScanLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : source_(binder.array(call.inputs[0])), result_(binder.array(call.outputs[0])), pool_(pool) {
    const bool is_sum = std::get<ir::Scan>(call.primitive).reducer == ir::Reducer::Sum;
    scan_ = with_compute_type(source_.type, [&]<typename T>(T) {
      return is_sum ? scan_band<T, ir::Op::Add> : scan_band<T, ir::Op::Mul>;
    });
  }

  void run(const Frame& frame) const override {
    const int64_t rows = source_.shape[1];
    const int64_t columns = source_.shape[2];
    const int64_t bands = ceil_div(columns, kBand);
    const auto cycles = static_cast<double>(rows * (std::min(columns, kBand) + 3));
    pool_.run_ranges(source_.shape[0] * bands, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first = task % bands * kBand;
        const size_t offset = (task / bands * rows * columns + first) * size_of(source_.type);
        scan_({frame[source_.place].pointer + offset, frame[result_.place].pointer + offset, rows,
               std::min(kBand, columns - first), columns});
      }
    });
  }

  std::string schedule() const override {
    return fmt::format("{} totals over {} elements", source_.shape[0] * source_.shape[2],
                       source_.shape[1]);
  }

 private:
  Array source_;
  Array result_;
  void (*scan_)(const Band&);
  ThreadPool& pool_;
};

}  // namespace

LaunchPtr bind_scan(const Call& call, const Binder& binder, ThreadPool& pool) {
  return std::make_shared<ScanLaunch>(call, binder, pool);
}

}  // namespace onnxfuse::backend::cpu
