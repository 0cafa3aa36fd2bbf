// The launch of few_rows.cuh.
#include <fmt/format.h>

#include "backend/cuda/device_code.h"
#include "backend/cuda/gemm/bound_product.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr int64_t kGroupRows = 8;

struct StripBlock {
  int64_t row_groups;
  int64_t strips;
  int64_t ahead;
  int64_t warps;
  int64_t resident_warps;
};

// Every block reads all the rows. While those are few, narrow blocks spread the weights most evenly
// over the chip. Where they outweigh the codes of a strip, a block has more strips.
StripBlock choose_block(const BoundProduct& at) {
  constexpr int64_t kMostBoardBytes = 48 << 10;
  const auto groups = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(at.rows, kGroupRows)));
  const bool is_wide =
      at.count_tiles(kFewRows, 4 * kStripWidth) >= int64_t{2} * at.setting.gpu.multiprocessors;
  const bool has_small_codes = at.is_coded() && at.coding.bits < 8;
  StripBlock block = !has_small_codes ? StripBlock{groups, 2, 2, 16, 16}
                     : groups == 1    ? StripBlock{groups, at.panels, 4 / at.panels, 8, 24}
                     : is_wide        ? StripBlock{groups, 4, 4 / groups, 8, 16}
                                      : StripBlock{groups, 2, 2, 16, 16};
  while (at.steps() % block.ahead != 0) --block.ahead;
  const int64_t warp_bytes = groups * kGroupRows * (block.strips * kStripWidth + 4) * 4;
  while (block.warps * warp_bytes > kMostBoardBytes ||
         block.warps > std::max<int64_t>(at.steps() / block.ahead, 4))
    block.warps /= 2;
  return block;
}

FunctionPtr few_rows_function(const BoundProduct& at, const StripBlock& block) {
  const std::string constants = fmt::format(
      "constexpr int kRowGroups = {}, kStrips = {}, kAhead = {}, kWarps = {}, "
      "kResidentBlocks = {};\n",
      block.row_groups, block.strips, block.ahead, block.warps, block.resident_warps / block.warps);
  return at.function(EpilogueSource::of(at.call, at.binder, 1), constants, 0,
                     [] { return std::string(device_code::few_rows); });
}

}  // namespace

bool suits_few_rows(const BoundProduct& at) {
  const DType type = at.left.array.type;
  const bool has_tensor_cores =
      type == DType::Float16 || (type == DType::BFloat16 && at.setting.gpu.architecture >= 80);
  return has_tensor_cores && at.rows <= kFewRows && at.conv == nullptr &&
         at.call.outputs[0].shape.size() == 2 && at.binder.weight(at.call.inputs[1].buffer) &&
         !at.right.bounce && !at.left.is_transposed && !at.right.is_transposed &&
         at.depth % kCodedDepth == 0 && (at.panels == 1 || at.columns % kStripWidth == 0);
}

std::shared_ptr<KernelSequence> bind_few_rows(const BoundProduct& at) {
  const StripBlock block = choose_block(at);
  const ProductSizes sizes = at.sizes(kFewRows, block.strips * kStripWidth, 1);
  KernelLaunch launch{few_rows_function(at, block),
                      {sizes.tasks, static_cast<int>(32 * block.warps)}};
  BoundProduct::add_operand(launch.arguments, at.left);
  BoundProduct::add_operand(launch.arguments, at.right);
  return at.finish(
      std::move(launch), EpilogueSource::of(at.call, at.binder, 1), sizes, 0,
      fmt::format("few rows, {} warps for {} columns", block.warps, block.strips * kStripWidth));
}

}  // namespace onnxfuse::backend::cuda
