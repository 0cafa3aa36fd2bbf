// Convolution as an implicit matrix product: a row is a list of pointers into the image.

#include "backend/cpu/conv/indirection.h"
#include "backend/cpu/conv/rows.h"
#include "backend/cpu/gemm/gemm.h"
#include "core/fail.h"
#include "core/util.h"
#include "ir/convolution.h"

namespace onnxfuse::backend::cpu {
namespace {

// With fewer channels than this, the taps of a window are too short to be taken one by one.
constexpr int64_t kFewChannels = 16;

class ConvolutionLaunch : public Launch {
 public:
  ConvolutionLaunch(const Call& call, const Binder& binder, ThreadPool& pool, PackedWeights& packed)
      : image_(binder.array(call.inputs[0])),
        indirection_(call, binder.sizes()),
        gemm_(call, binder, GemmKernel(portable_microkernels(call.inputs[1].type)),
              problem(call, binder.sizes()), true, pool, packed) {
    if (!gemm_.is_packed()) filters_ = binder.array(call.inputs[1]).place;
  }

  void run(const Frame& frame) const override {
    const auto find_rows = [&](const Gemm::Block& block, const std::byte** rows) {
      indirection_.find(frame[image_.place].pointer, block.group, block.first_row, block.rows,
                        rows);
    };
    const auto find_filters = [&](int64_t /*batch*/) { return frame[filters_].pointer; };
    gemm_.run(frame, std::cref(find_rows), std::cref(find_filters));
  }

  std::string schedule() const override {
    return fmt::format("{} taps, {}", indirection_.taps(), gemm_.schedule());
  }

 private:
  Gemm::Problem problem(const Call& call, const ir::Sizes& sizes) const {
    const Shape shape = sizes(call.inputs[1].shape);
    const Shape strides = sizes(call.inputs[1].strides);
    const int64_t groups = std::get<ir::Conv>(call.primitive).groups;
    return {.batches = 1,
            .rows = indirection_.pixels(),
            .segments = indirection_.taps(),
            .right = {call.inputs[1].type,
                      {shape.begin() + 1, shape.end()},
                      {strides.begin() + 1, strides.end()},
                      shape[0] / groups,
                      strides[0],
                      groups,
                      shape[0] / groups * strides[0]}};
  }

  Array image_;
  Indirection indirection_;
  Gemm gemm_;
  Place filters_;
};

}  // namespace

TableRow implicit_gemm_row(ThreadPool& pool, PackedWeights& packed) {
  // Without padding along the last spatial axis, a whole line of the window is one tap.
  const auto lower = [](ir::Value call) {
    const ir::Conv& conv = *call.node().as<ir::Conv>();
    const bool is_narrow = conv.groups == 1 && call.operand(1).size(-1).estimate() < kFewChannels;
    return with_wide_rows(is_narrow ? padded_in_memory(call, length(conv.before) - 1) : call);
  };
  return {{.name = "implicit_gemm",
           .kind = Implementation::Kind::Convolution,
           .summary = "a product whose rows are pointers into the image",
           .lower = lower,
           .reads_in_place =
               [](int operand, const Region& region) { return operand == 1 || region.is_dense(); }},
          [&](const Call& call, const Binder& binder) {
            return std::make_shared<ConvolutionLaunch>(call, binder, pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
