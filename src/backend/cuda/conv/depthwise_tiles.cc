// The row and the launch of depthwise_tiles.cuh.
#include <fmt/format.h>

#include "backend/cuda/conv/rows.h"
#include "backend/cuda/device_code.h"
#include "backend/cuda/gemm/epilogue_source.h"
#include "core/fail.h"
#include "core/util.h"
#include "ir/convolution.h"
#include "ir/views.h"

namespace onnxfuse::backend::cuda {
namespace {

// A block's share, as the kernel has it.
constexpr int64_t kBlockSegments = 8;
constexpr int64_t kBlockColumns = 8;
constexpr int64_t kBlockChannels = 32;
constexpr int64_t kWordChannels = 4;
constexpr int kWordPixelBytes = 8;

// Odd, for the banks of shared memory; and it divides the heights of the usual networks.
constexpr int64_t kSegmentRows = 7;

// The bands of a larger window would not fit in registers.
constexpr int64_t kLongestBandedSide = 13;

bool suits_tiles(ir::Value call) {
  if (!is_depthwise(call) || call.rank() != 4 || !is_half(call.type())) return false;
  const ir::Conv& conv = *call.node().as<ir::Conv>();
  const auto is_plain = [&](int axis) {
    return conv.strides[axis] == 1 && conv.dilations[axis] == 1 &&
           reach_of(call, axis) <= kLongestBandedSide;
  };
  return is_plain(0) && is_plain(1) && conv.groups % kWordChannels == 0 &&
         known_equal(call.size(1), call.operand(0).size(1));
}

// They keep their shape, but not its meaning.
ir::Value with_interleaved_filters(ir::Value call) {
  ir::Values operands = call.operands();
  const ir::Value filters = operands[1];
  const ir::Value words = reshape(
      filters, {filters.size(0) / kWordChannels, kWordChannels, filters.size(1) * filters.size(2)});
  operands[1] = reshape(compact(transpose(words, {0, 2, 1})), filters.shape());
  return call.with_operands(operands);
}

FunctionPtr tiles_function(const Call& call, const Binder& binder, const Setting& setting,
                           EpilogueSource& epilogue) {
  const Array image = binder.array(call.inputs[0]);
  const Shape taps = binder.array(call.inputs[1]).shape;
  const int64_t shared_bytes = (kBlockSegments * kSegmentRows + taps[1] - 1) *
                               round_up(kBlockColumns + taps[2] - 1, 2) * kBlockChannels * 2;
  // Two blocks leave each thread 128 registers, which is enough for this many bands.
  constexpr int64_t kMostSharingBands = 27;
  const int64_t bands = taps[1] * ceil_div(taps[2] + 3, 4);
  const std::string constants = fmt::format(
      "using Pixel = {};\nconstexpr int kChannels = {}, kSegmentRows = {}, kResidentBlocks = {};\n"
      "constexpr int kSharedBytes = {};\nconstexpr bool kIsAligned = {};\n"
      "constexpr struct {{ int down, across; }} kTaps = {{{}, {}}};\n",
      device_type(image.type), image.shape[3], kSegmentRows, bands <= kMostSharingBands ? 2 : 1,
      shared_bytes, binder.alignment(image.place) >= kWordPixelBytes, taps[1], taps[2]);
  return epilogue.function(setting, constants, static_cast<int>(shared_bytes), [] {
    return fmt::format("{}{}", device_code::mma, device_code::depthwise_tiles);
  });
}

LaunchPtr bind_tiles(const Call& call, const Binder& binder, const Setting& setting) {
  const Array image = binder.array(call.inputs[0]);
  const Array filters = binder.array(call.inputs[1]);
  const Shape before = binder.sizes()(std::get<ir::Conv>(call.primitive).before);
  const int64_t batch = image.shape[0];
  const int64_t height = image.shape[1];
  const int64_t columns = binder.sizes()(call.outputs[0].shape[2]);
  const int64_t segments = ceil_div(height, kSegmentRows);
  const int64_t across = ceil_div(columns, kBlockColumns);
  const int64_t blocks = ceil_div(batch * segments, kBlockSegments) * across *
                         ceil_div(image.shape[3], kBlockChannels);
  if (std::max(blocks, batch * height * columns) >= int64_t{1} << 31)
    fail<InputError>("a depthwise convolution on the GPU gives fewer than 2^31 pixels");

  EpilogueSource& epilogue = EpilogueSource::of(call, binder, 2 * kWordChannels);
  Arguments arguments = Arguments::of(image.place, filters.place, divisor_of(across),
                                      batch * segments, divisor_of(segments), batch * height,
                                      height, image.shape[2], before[0], before[1], columns);
  epilogue.add_arguments(arguments, binder);
  return std::make_shared<KernelSequence>(
      std::vector{KernelLaunch{tiles_function(call, binder, setting, epilogue),
                               {blocks, 32 * kBlockSegments},
                               arguments}},
      0, [taps = filters.shape] {
        return fmt::format("window {} x {}, as bands on tensor cores", taps[1], taps[2]);
      });
}

}  // namespace

TableRow depthwise_tiles_row(const Setting& setting) {
  TableRow row = depthwise_patches_row(setting);
  row.rules.name = "depthwise_tiles";
  row.rules.summary = "one large filter of halves for each channel, on tensor cores";
  row.rules.is_available = setting.gpu.architecture >= 80;
  row.rules.accepts = suits_tiles;
  // A smaller window is bound by memory even with plain arithmetic.
  row.rules.is_preferred = [](ir::Value call) {
    constexpr int64_t kLeastTaps = 25;
    return reach_of(call, 0) * reach_of(call, 1) >= kLeastTaps;
  };
  row.rules.lower = with_interleaved_filters;
  row.rules.multiplies_bytes = false;
  row.bind = [&](const Call& call, const Binder& binder) {
    return bind_tiles(call, binder, setting);
  };
  return row;
}

}  // namespace onnxfuse::backend::cuda
