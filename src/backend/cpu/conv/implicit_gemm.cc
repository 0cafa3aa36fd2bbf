// Convolution as an implicit matrix product: a row is a list of pointers into the image.

#include <cstring>
#include "backend/cpu/conv/indirection.h"
#include "backend/cpu/conv/rows.h"
#include "backend/cpu/gemm/gemm.h"
#include "core/fail.h"
#include "core/util.h"
#include "ir/convolution.h"
#include "ir/views.h"

namespace onnxfuse::backend::cpu {
namespace {

// With fewer channels than this, the taps of a window are too short to be taken one by one.
constexpr int64_t kFewChannels = 16;

class ConvolutionLaunch : public Launch {
 public:
  ConvolutionLaunch(const Call& call, const Binder& binder, GemmKernel kernel, ThreadPool& pool,
                    PackedWeights& packed, bool packs_once = true)
      : image_(binder.array(call.inputs[0])),
        indirection_(call, binder.sizes()),
        gemm_(call, binder, kernel, problem(call, binder.sizes()), packs_once, pool, packed) {
    if (!gemm_.is_packed()) filters_ = binder.array(call.inputs[1]).place;
    if (call.inputs.size() > 2) fill_ = binder.array(call.inputs[2]).place;
  }

  int64_t scratch_bytes() const override { return fill_ ? indirection_.padding_bytes() : 0; }

  void run(const Frame& frame) const override {
    std::byte* const padding = fill_ ? frame.scratch.pointer : nullptr;
    if (fill_) std::memset(padding, *frame[*fill_].as<uint8_t>(), scratch_bytes());
    const auto find_rows = [&](const Gemm::Block& block, const std::byte** rows) {
      indirection_.find(frame[image_.place].pointer, block.group, block.first_row, block.rows, rows,
                        padding);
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
  std::optional<Place> fill_;
};

// Without padding along the last spatial axis, a whole line of the window is one tap.
ir::Value with_long_taps(ir::Value call) {
  const ir::Conv& conv = *call.node().as<ir::Conv>();
  const bool is_narrow = conv.groups == 1 && call.operand(0).size(-1).estimate() < kFewChannels;
  return is_narrow ? padded_in_memory(call, length(conv.before) - 1) : call;
}

}  // namespace

bool convolution_reads_in_place(int operand, const Region& region) {
  return operand == 1 || region.is_dense();
}

LaunchPtr bind_unpacked_convolution(const Call& call, const Binder& binder, ThreadPool& pool,
                                    PackedWeights& packed) {
  const GemmKernel kernel(portable_microkernels(call.inputs[1].type));
  return std::make_shared<ConvolutionLaunch>(call, binder, kernel, pool, packed, false);
}

TableRow word_convolution_row(const WordKernel& kernel, ThreadPool& pool, PackedWeights& packed) {
  const auto lower = [kernel](ir::Value call) {
    const int last = call.rank() - 1;
    ir::Values operands = call.operands();
    const ir::Value groups =
        split_axis(kernel.as_rows(operands[0]), last,
                   {call.node().as<ir::Conv>()->groups, operands[1].size(last)});
    operands[0] = merge_axes(kernel.padded(groups, last + 1), last, last + 2);
    operands[1] = kernel.as_words(operands[1], last);
    if (operands.size() > 2) operands[2] = kernel.as_rows(operands[2]);
    return kernel.completed(with_long_taps(call.with_operands(operands)), call.operand(1),
                            integers(1, last + 1));
  };
  return {{.name = kernel.convolution_row,
           .kind = Implementation::Kind::Convolution,
           .summary = kernel.summary,
           .is_available = kernel.microkernels.has_value(),
           .accepts = [kernel](ir::Value call) { return kernel.accepts(call); },
           .is_preferred =
               [kernel](ir::Value call) {
                 const ir::Value filters = call.operand(1);
                 return !is_depthwise(call) &&
                        kernel.suits(filters,
                                     ir::estimate(filters.shape()) / filters.size(0).estimate());
               },
           .lower = lower,
           .reads_in_place = convolution_reads_in_place,
           .multiplies_bytes = kernel.multiplies_bytes()},
          [&, kernel](const Call& call, const Binder& binder) {
            return std::make_shared<ConvolutionLaunch>(
                call, binder, GemmKernel(*kernel.microkernels), pool, packed);
          }};
}

TableRow implicit_gemm_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "implicit_gemm",
           .kind = Implementation::Kind::Convolution,
           .summary = "a product whose rows are pointers into the image",
           .accepts = [](ir::Value call) { return is_float(call.type()); },
           .lower = [](ir::Value call) { return with_wide_rows(with_long_taps(call)); },
           .reads_in_place = convolution_reads_in_place},
          [&](const Call& call, const Binder& binder) {
            const GemmKernel kernel(portable_microkernels(call.inputs[1].type));
            return std::make_shared<ConvolutionLaunch>(call, binder, kernel, pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
