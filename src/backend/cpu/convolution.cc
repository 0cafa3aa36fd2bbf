// Convolution as an implicit matrix product: a row is a list of pointers into the image.

#include "ir/convolution.h"
#include "backend/cpu/gemm.h"
#include "backend/cpu/launches.h"
#include "backend/cpu/taps.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

class ConvolutionLaunch : public Launch {
 public:
  ConvolutionLaunch(const Call& call, const Binder& binder, ThreadPool& pool, PackedWeights& packed)
      : image_(binder.array(call.inputs[0])),
        taps_(call, binder.sizes()),
        gemm_(call, binder, problem(call, binder.sizes()), true, pool, packed) {
    if (!gemm_.is_packed()) filters_ = binder.array(call.inputs[1]).place;
  }

  void run(const Frame& frame) const override {
    const auto find_rows = [&](const Gemm::Block& block, const std::byte** rows) {
      taps_.find(frame[image_.place].pointer, block.group, block.first_row, block.rows, rows);
    };
    const auto find_filters = [&](int64_t /*batch*/) { return frame[filters_].pointer; };
    gemm_.run(frame, std::cref(find_rows), std::cref(find_filters));
  }

  std::string schedule() const override {
    return fmt::format("{} taps, {}", taps_.count(), gemm_.schedule());
  }

 private:
  Gemm::Problem problem(const Call& call, const ir::Sizes& sizes) const {
    const Shape shape = sizes(call.inputs[1].shape);
    const Shape strides = sizes(call.inputs[1].strides);
    const int64_t groups = std::get<ir::Conv>(call.primitive).groups;
    return {.batches = 1,
            .rows = taps_.pixels(),
            .segments = taps_.count(),
            .right = {call.inputs[1].type,
                      {shape.begin() + 1, shape.end()},
                      {strides.begin() + 1, strides.end()},
                      shape[0] / groups,
                      strides[0],
                      groups}};
  }

  Array image_;
  Taps taps_;
  Gemm gemm_;
  Place filters_;
};

}  // namespace

LaunchPtr bind_convolution(const Call& call, const Binder& binder, ThreadPool& pool,
                           PackedWeights& packed) {
  if (is_depthwise(call.inputs[1].shape, std::get<ir::Conv>(call.primitive)) &&
      call.inputs[1].type == DType::Float32) {
    return bind_depthwise(call, binder, pool);
  }
  return std::make_shared<ConvolutionLaunch>(call, binder, pool, packed);
}

}  // namespace onnxfuse::backend::cpu
