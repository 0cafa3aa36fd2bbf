// The row and the launch of depthwise_patches.cuh.
#include <fmt/format.h>

#include "backend/cuda/conv/rows.h"
#include "backend/cuda/device_code.h"
#include "backend/cuda/gemm/epilogue_source.h"
#include "core/fail.h"
#include "core/util.h"
#include "ir/convolution.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend::cuda {
namespace {

// A window up to this size is bound by memory, and wants long runs of channels. A larger one is
// bound by arithmetic, and wants large patches, whose code would not stay in the cache if unrolled.
constexpr int64_t kMostSmallTaps = 25;
constexpr int64_t kMostTaps = 200;
constexpr int64_t kWidestPatch = 8;
constexpr int kPatchThreads = 128;

/// Down and across. An image of one axis is a single row.
using Extents = std::array<int64_t, 2>;

Extents as_extents(std::span<const int64_t> values, int64_t absent) {
  return {values.size() > 1 ? values.front() : absent, values.back()};
}

class BoundDepthwise {
 public:
  BoundDepthwise(const Call& call, const Binder& binder, const Setting& setting)
      : call_(call),
        binder_(binder),
        setting_(setting),
        conv_(std::get<ir::Conv>(call.primitive)),
        image_(binder.array(call.inputs[0])),
        taps_(spatial(call.inputs[1])),
        result_(spatial(call.outputs[0])),
        epilogue_(EpilogueSource::of(call, binder, is_small() ? 4 : 2)) {}

  LaunchPtr bind() const {
    // With fewer threads than this, their long loops would be all of the time.
    const int64_t enough = int64_t{setting_.gpu.multiprocessors} * 256;
    const auto [large, small] = patches();
    const Extents patch = count_threads(large) >= enough ? large : small;
    const int64_t threads = count_threads(patch);
    if (std::max(threads, image_.shape[0] * result_[0] * result_[1]) >= int64_t{1} << 31)
      fail<InputError>("a depthwise convolution on the GPU gives fewer than 2^31 pixels");

    Arguments arguments = Arguments::of(image_.place, binder_.array(call_.inputs[1]).place,
                                        binder_.array(call_.inputs.back()).place, threads);
    for (const int axis : {0, 1}) arguments.add(divisor_of(ceil_div(result_[axis], patch[axis])));
    for (const Extents& pair :
         {spatial(call_.inputs[0]), as_extents(binder_.sizes()(conv_.before), 0), result_})
      arguments.add_all(pair[0], pair[1]);
    epilogue_.add_arguments(arguments, binder_);
    return std::make_shared<KernelSequence>(
        std::vector{KernelLaunch{
            function(patch), {ceil_div(threads, kPatchThreads), kPatchThreads}, arguments}},
        0, [patch, taps = taps_, run = epilogue_.run()] {
          return fmt::format("window {} x {}, patches of {} x {} x {}", taps[0], taps[1], patch[0],
                             patch[1], run);
        });
  }

 private:
  bool is_small() const { return taps_[0] * taps_[1] <= kMostSmallTaps; }

  Extents spatial(const Region& region) const {
    return as_extents(binder_.sizes()(std::span(region.shape).subspan(1, conv_.before.size())), 1);
  }

  // A large one and a small one. A static size is shared out evenly.
  std::array<Extents, 2> patches() const {
    const auto even = [&](int axis, int64_t most) {
      const bool is_fixed =
          axis + length(conv_.before) < 2 || call_.outputs[0].shape.end()[axis - 3].is_static();
      return is_fixed ? ceil_div(result_[axis], ceil_div(result_[axis], most)) : most;
    };
    const int64_t across =
        std::max<int64_t>((is_small() ? 4 : kWidestPatch) / conv_.strides.back(), 1);
    return {Extents{even(0, is_small() ? 2 : 4), even(1, across)},
            Extents{1, even(1, is_small() ? 2 : across)}};
  }

  int64_t count_threads(Extents patch) const {
    return image_.shape[0] * ceil_div(result_[0], patch[0]) * ceil_div(result_[1], patch[1]) *
           (conv_.groups / epilogue_.run());
  }

  FunctionPtr function(Extents patch) const {
    const auto list = [](Extents pair) { return fmt::format("{{{}, {}}}", pair[0], pair[1]); };
    const std::string constants = fmt::format(
        "using Pixel = {};\nconstexpr int kPixelBytes = {}, kResidentBlocks = {}, kChannels = {};\n"
        "constexpr bool kIsUnrolled = {};\n"
        "constexpr struct {{ int down, across; }} kPatch = {}, kTaps = {}, kStride = {}, kDilation "
        "= {};\n",
        device_type(image_.type),
        alignment_of(binder_.alignment(image_.place) | epilogue_.run() * size_of(image_.type)), 3,
        conv_.groups, is_small() || patch[0] == 1, list(patch), list(taps_),
        list(as_extents(conv_.strides, 1)), list(as_extents(conv_.dilations, 1)));
    return epilogue_.function(setting_, constants, 0,
                              [] { return std::string(device_code::depthwise_patches); });
  }

  const Call& call_;
  const Binder& binder_;
  const Setting& setting_;
  const ir::Conv& conv_;
  Array image_;
  Extents taps_;
  Extents result_;
  EpilogueSource& epilogue_;
};

bool suits_patches(ir::Value call) {
  constexpr int64_t kLongestReach = 64;
  const auto is_near = [&](int axis) {
    return reach_of(call, axis) <= kLongestReach &&
           call.node().as<ir::Conv>()->strides[axis] <= kWidestPatch;
  };
  return is_depthwise(call) && call.type() != DType::Float64 && call.rank() <= 4 &&
         (call.operand(1).size() / call.operand(1).size(0)).concrete() <= kMostTaps &&
         std::ranges::all_of(integers(0, call.rank() - 2), is_near);
}

// As floats, with each tap's channels side by side.
ir::Value with_filters_by_tap(ir::Value call) {
  ir::Values operands = call.operands();
  const int last = call.rank() - 1;
  operands[1] = move_axis(compact(move_axis(cast(operands[1], DType::Float32), 0, last)), last, 0);
  return call.with_operands(operands);
}

}  // namespace

TableRow depthwise_patches_row(const Setting& setting) {
  return {{.name = "depthwise_patches",
           .kind = Implementation::Kind::Convolution,
           .summary = "one filter for each channel, with a patch of the result in each thread",
           .accepts = suits_patches,
           .lower = with_filters_by_tap,
           .reads_in_place = [](int operand,
                                const Region& region) { return operand > 0 || region.is_dense(); },
           .takes_epilogue =
               [](const Call& call, const Kernel& epilogue) {
                 return compiler::EpilogueLayout(call, epilogue).panels == 1;
               },
           .wants_merged_layers = true,
           .multiplies_bytes = true},
          [&](const Call& call, const Binder& binder) {
            return BoundDepthwise(call, binder, setting).bind();
          }};
}

}  // namespace onnxfuse::backend::cuda
