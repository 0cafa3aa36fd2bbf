// A convolution with one filter for each channel, in which there is no product of matrices.

#include <cstring>
#include "backend/cpu/conv/depthwise_filters.h"
#include "backend/cpu/conv/expanded_image.h"
#include "backend/cpu/conv/indirection.h"
#include "backend/cpu/conv/rows.h"
#include "backend/cpu/gemm/epilogue.h"
#include "backend/cpu/simd/scratch.h"
#include "core/fail.h"
#include "core/util.h"
#include "ir/convolution.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend::cpu {
namespace {

class DepthwiseLaunch : public Launch {
 public:
  DepthwiseLaunch(const Call& call, const Binder& binder, ThreadPool& pool, PackedWeights& packed)
      : image_(binder.array(call.inputs[0])),
        filters_(binder.array(call.inputs[1])),
        indirection_(call, binder.sizes()),
        channels_(filters_.shape[0]),
        block_rows_(std::min(round_up(ceil_div(kBlockElements, channels_),
                                      kTogether * Epilogue::row_unit(*call.epilogue, binder)),
                             indirection_.pixels())),
        epilogue_(*call.epilogue, binder, block_rows_, channels_),
        line_(binder.sizes()(call.outputs[0].shape.end()[-2])),
        pool_(pool) {
    const auto& conv = std::get<ir::Conv>(call.primitive);
    if (call.inputs.size() > 2) fill_ = binder.array(call.inputs[2]).place;
    if (call.producer) expanded_.emplace(call, binder, pool, packed);
    routines_ = Filters::choose(image_.type, channels_,
                                conv.dilations.back() == 1 ? filters_.shape.end()[-2] : 0,
                                conv.strides.back());
  }

  // Only bytes have a fill, and they have no producer.
  int64_t scratch_bytes() const override {
    return expanded_ ? expanded_->scratch_bytes() : fill_ ? indirection_.padding_bytes() : 0;
  }

  void run(const Frame& frame) const override {
    if (fill_) std::memset(frame.scratch.pointer, *frame[*fill_].as<uint8_t>(), scratch_bytes());
    if (!expanded_) return run_whole(frame);
    if (!expanded_->is_in_bands()) return run_whole({expanded_->make(frame), {}, frame.queue});
    expanded_->run_in_bands(frame, std::bind_front(&DepthwiseLaunch::run_pixels, this));
  }

  std::string schedule() const override {
    return fmt::format("{}depthwise, {} taps in blocks of {} x {}",
                       expanded_ ? expanded_->schedule() + ", then " : "", indirection_.taps(),
                       block_rows_, channels_);
  }

 private:
  // What stays in the L1 cache until the epilogue has seen it.
  static constexpr int64_t kBlockElements = 2048;

  void run_whole(const Frame& frame) const {
    const int64_t pixels = indirection_.pixels();
    const auto cycles =
        static_cast<double>(block_rows_ * channels_ * (indirection_.taps() + 4)) / 8;
    pool_.run_ranges(ceil_div(pixels, block_rows_), cycles, [&](int64_t begin, int64_t end) {
      run_pixels(frame, begin * block_rows_, std::min(end * block_rows_, pixels));
    });
  }

  void run_pixels(const Frame& frame, int64_t begin, int64_t end) const {
    const int64_t out_bytes = round_up(block_rows_ * channels_ * 4, kVectorBytes) + kVectorBytes;
    std::byte* const out =
        thread_scratch(ScratchUse::Products, out_bytes + block_rows_ * indirection_.taps() * 8);
    auto* const pointers = reinterpret_cast<const std::byte**>(out + out_bytes);
    Epilogue::Runner epilogue(epilogue_, frame);
    for (int64_t first = begin; first < end; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, end - first);
      indirection_.find(frame[image_.place].pointer, 0, first, rows, pointers,
                        fill_ ? frame.scratch.pointer : nullptr);
      const std::optional<Finishing> finishing =
          is_float(image_.type) ? epilogue.finishing_at(first, 0) : std::nullopt;
      filter({pointers, indirection_.taps(), rows, frame[filters_.place].as<float>(), channels_,
              reinterpret_cast<float*>(out), finishing ? &*finishing : nullptr},
             first);
      if (!finishing) epilogue.finish(out, first, rows, 0, channels_);
    }
  }

  void filter(const Filtering& block, int64_t first_pixel) const {
    int64_t row = 0;
    for (; row + kTogether <= block.rows; row += kTogether) {
      const bool is_in_one_line = (first_pixel + row) % line_ + kTogether <= line_;
      (is_in_one_line ? routines_.neighbours : routines_.several)(block, row);
    }
    for (; row < block.rows; ++row) routines_.one(block, row);
  }

  Array image_;
  Array filters_;
  std::optional<Place> fill_;
  Indirection indirection_;
  int64_t channels_;
  int64_t block_rows_;
  Epilogue epilogue_;
  int64_t line_;  // Pixels along the result's last spatial axis.
  Filters routines_{};
  std::optional<ExpandedImage> expanded_;
  ThreadPool& pool_;
};

// The filters become floats, and lie with their channels last, as the image does.
ir::Value with_filters_by_channel(ir::Value call) {
  const int last = call.rank() - 1;
  ir::Values operands = call.operands();
  operands[1] = move_axis(compact(cast(move_axis(operands[1], 0, last), DType::Float32)), last, 0);
  return call.with_operands(operands);
}

auto depthwise_binder(ThreadPool& pool, PackedWeights& packed) {
  return [&](const Call& call, const Binder& binder) {
    return std::make_shared<DepthwiseLaunch>(call, binder, pool, packed);
  };
}

}  // namespace

TableRow depthwise_bytes_row(ThreadPool& pool, PackedWeights& packed) {
  // A float holds the sum of this many products of bytes.
  constexpr int64_t kMostExactTaps = 512;
  const auto accepts = [](ir::Value call) {
    return !is_float(call.type()) && is_depthwise(call) &&
           call.operand(1).size() <= call.size(-1) * kMostExactTaps;
  };
  return {{.name = "depthwise_bytes",
           .kind = Implementation::Kind::Convolution,
           .summary = "bytes, with one filter for each channel",
           .accepts = accepts,
           .lower = with_filters_by_channel,
           .reads_in_place = convolution_reads_in_place,
           .multiplies_bytes = true},
          depthwise_binder(pool, packed)};
}

TableRow depthwise_row(ThreadPool& pool, PackedWeights& packed) {
  return {{.name = "depthwise",
           .kind = Implementation::Kind::Convolution,
           .summary = "one filter for each channel",
           .accepts =
               [](ir::Value call) {
                 return is_depthwise(call) && compute_type(call.type()) == DType::Float32;
               },
           .lower = [](ir::Value call) { return with_wide_rows(with_filters_by_channel(call)); },
           .reads_in_place = convolution_reads_in_place,
           .takes_producer = ExpandedImage::suits},
          depthwise_binder(pool, packed)};
}

}  // namespace onnxfuse::backend::cpu
