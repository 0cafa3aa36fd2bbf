// The launch of few_rows.cuh.
#include <fmt/format.h>

#include "backend/cuda/device_code.h"
#include "backend/cuda/gemm/bound_product.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr int64_t kGroupRows = 8;
constexpr int64_t kResidentWarps = 16;
constexpr int64_t kLeastWarps = 4;

struct StripBlock {
  int64_t row_groups;
  int64_t strips;
  int64_t ahead;
  int64_t warps;
  int64_t resident_warps;

  int64_t rows() const { return row_groups * kGroupRows; }
};

// Every block reads all the rows, which for small codes soon outweigh a strip. So a block has as
// many strips as leave enough blocks for the chip, and as many warps as let all those run at once.
StripBlock block_for_small_codes(const BoundProduct& at, int64_t groups) {
  const int64_t multiprocessors = at.setting.gpu.multiprocessors;
  const auto blocks = [&](int64_t strips) {
    return at.count_tiles(groups * kGroupRows, strips * kStripWidth);
  };
  // More rows than 16 leave registers only for a block that has little in flight, of which there
  // must then be many.
  if (groups > 2 && (at.scales_sums() || blocks(4) < 2 * multiprocessors)) groups = 2;
  if (groups == 1 && 4 * blocks(2) < 3 * multiprocessors)
    return {groups, at.panels, 4 / at.panels, 8, at.scales_sums() ? kResidentWarps : 24};
  const int64_t strips = groups > 1 && 2 * blocks(4) >= 3 * multiprocessors ? 4 : 2;
  int64_t warps = kResidentWarps;
  while (warps > kLeastWarps && blocks(strips) * warps > multiprocessors * kResidentWarps)
    warps /= 2;
  const int64_t ahead = strips == 4 || (groups == 1 && warps < kResidentWarps) ? 4 / groups : 2;
  return {groups, strips, at.scales_sums() ? 2 / groups : ahead, warps, kResidentWarps};
}

StripBlock choose_block(const BoundProduct& at) {
  constexpr int64_t kMostBoardBytes = 48 << 10;
  const auto groups = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(at.rows, kGroupRows)));
  StripBlock block = at.scales_sums() || (at.is_coded() && at.coding.bits < 8)
                         ? block_for_small_codes(at, groups)
                         : StripBlock{groups, 2, 2, kResidentWarps, kResidentWarps};
  while (at.steps() % block.ahead != 0) --block.ahead;
  const int64_t warp_bytes = block.rows() * (block.strips * kStripWidth + 4) * 4;
  while (block.warps * warp_bytes > kMostBoardBytes ||
         block.warps > std::max<int64_t>(at.steps() / block.ahead, kLeastWarps))
    block.warps /= 2;
  return block;
}

FunctionPtr few_rows_function(const BoundProduct& at, const StripBlock& block) {
  const std::string constants = fmt::format(
      "constexpr int kRowGroups = {}, kStrips = {}, kAhead = {}, kWarps = {}, "
      "kResidentBlocks = {};\nconstexpr bool kHasRowBlocks = {};\n",
      block.row_groups, block.strips, block.ahead, block.warps, block.resident_warps / block.warps,
      at.is_coded() && block.row_groups == 2);
  return at.function(EpilogueSource::of(at.call, at.binder, 1), constants, 0,
                     [] { return std::string(device_code::few_rows); });
}

}  // namespace

bool suits_few_rows(const BoundProduct& at) {
  if (at.scales_sums()) return true;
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
  const ProductSizes sizes = at.sizes(block.rows(), block.strips * kStripWidth, 1);
  KernelLaunch launch{few_rows_function(at, block),
                      {sizes.tasks, static_cast<int>(32 * block.warps)}};
  BoundProduct::add_operand(launch.arguments, at.left);
  BoundProduct::add_operand(launch.arguments, at.right);
  return at.finish(
      std::move(launch), EpilogueSource::of(at.call, at.binder, 1), sizes, 0,
      fmt::format("few rows, {} warps for {} columns", block.warps, block.strips * kStripWidth));
}

}  // namespace onnxfuse::backend::cuda
