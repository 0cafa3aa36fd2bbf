#include <cstring>

#include "backend/cpu/launches.h"
#include "backend/cpu/simd/scalar_math.h"

namespace onnxfuse::backend::cpu {
namespace {

struct Updates {
  const int64_t* rows;
  const std::byte* values;
  int64_t count;
  int64_t width;
};

using Apply = void (*)(const Updates&, std::byte* data);

template <typename T, ir::Op kOp>
void apply(const Updates& updates, std::byte* data) {
  const auto* from = reinterpret_cast<const T*>(updates.values);
  for (int64_t i = 0; i < updates.count; ++i, from += updates.width) {
    if (updates.rows[i] < 0) continue;
    T* to = reinterpret_cast<T*>(data) + updates.rows[i] * updates.width;
    if constexpr (kOp == ir::Op::Select) {
      updates.width == 1 ? void(*to = *from) : void(std::copy_n(from, updates.width, to));
    } else {
      std::transform(to, to + updates.width, from, to, combine<kOp, T>);
    }
  }
}

Apply find_apply(std::optional<ir::Op> op, DType type) {
  if (!op) {
    return size_of(type) == 1   ? apply<uint8_t, ir::Op::Select>
           : size_of(type) == 2 ? apply<uint16_t, ir::Op::Select>
           : size_of(type) == 4 ? apply<uint32_t, ir::Op::Select>
                                : apply<uint64_t, ir::Op::Select>;
  }
  return with_compute_type(type, [&]<typename T>(T) -> Apply {
    return op == ir::Op::Add   ? apply<T, ir::Op::Add>
           : op == ir::Op::Mul ? apply<T, ir::Op::Mul>
           : op == ir::Op::Max ? apply<T, ir::Op::Max>
                               : apply<T, ir::Op::Min>;
  });
}

class ScatterLaunch : public Launch {
 public:
  ScatterLaunch(const Call& call, const Binder& binder, ThreadPool& pool)
      : how_(std::get<ir::Scatter>(call.primitive)),
        data_(binder.array(call.inputs[0])),
        rows_(binder.array(call.inputs[1])),
        updates_(binder.array(call.inputs[2])),
        result_(binder.array(call.outputs[0])),
        apply_(find_apply(how_.combine, data_.type)),
        pool_(pool) {}

  void run(const Frame& frame) const override {
    const int64_t width = data_.shape[1];
    const int64_t row_bytes = width * static_cast<int64_t>(size_of(data_.type));
    std::byte* const result = frame[result_.place].pointer;
    const double cycles = static_cast<double>(row_bytes) / 8;
    if (!how_.is_in_place) {
      pool_.run_ranges(data_.shape[0], cycles, [&](int64_t begin, int64_t end) {
        std::memcpy(result + begin * row_bytes, frame[data_.place].pointer + begin * row_bytes,
                    (end - begin) * row_bytes);
      });
    }
    // Updates that may meet are kept in order by being one task.
    pool_.run_ranges(
        rows_.size(), how_.rows_are_unique ? cycles + 4 : 0, [&](int64_t begin, int64_t end) {
          apply_({frame[rows_.place].as<int64_t>() + begin,
                  frame[updates_.place].pointer + begin * row_bytes, end - begin, width},
                 result);
        });
  }

  std::string schedule() const override {
    return fmt::format("{} rows of {}, {}{}", rows_.size(), data_.shape[1],
                       how_.rows_are_unique ? "in parallel" : "in order",
                       how_.is_in_place ? ", in place" : "");
  }

 private:
  ir::Scatter how_;
  Array data_;
  Array rows_;
  Array updates_;
  Array result_;
  Apply apply_;
  ThreadPool& pool_;
};

}  // namespace

LaunchPtr bind_scatter(const Call& call, const Binder& binder, ThreadPool& pool) {
  return std::make_shared<ScatterLaunch>(call, binder, pool);
}

}  // namespace onnxfuse::backend::cpu
