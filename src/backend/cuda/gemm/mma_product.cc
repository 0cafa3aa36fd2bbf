// The launch of mma_product.cuh.
#include <fmt/format.h>

#include "backend/cuda/device_code.h"
#include "backend/cuda/gemm/bound_product.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr int kMmaWarps = 4;

struct MmaTile {
  int64_t rows;
  int64_t columns;
};

// A large tile and a small one. Plain arithmetic needs more registers beside its totals.
std::array<MmaTile, 2> mma_tiles(const BoundProduct& at) {
  const int64_t narrowest = at.is_coded() ? 64 : 16 * at.panels;
  const auto whole = static_cast<int64_t>(std::bit_ceil<uint64_t>(at.panels * at.columns));
  const int64_t needed =
      at.call.outputs[0].shape.back().is_static() ? std::max(whole, narrowest) : 128;
  return {MmaTile{128, std::min<int64_t>(needed, at.left_type == "f32" ? 64 : 128)},
          MmaTile{64, std::min<int64_t>(needed, 64)}};
}

FunctionPtr mma_function(const BoundProduct& at, MmaTile tile) {
  const int64_t stage_bytes = (tile.rows + tile.columns) * kStepBytes;
  const int64_t stages = at.setting.gpu.architecture >= 80 ? 3 : 2;
  const std::string constants = fmt::format(
      "constexpr int kRows = {}, kColumns = {}, kBands = {}, kStages = {};\n"
      "constexpr bool kMaySplit = true;\n",
      tile.rows, tile.columns, tile.rows / (16 * kMmaWarps), stages);
  const int64_t shared_bytes = std::max<int64_t>(stages * stage_bytes, kMmaWarps * kStagingBytes);
  return at.function(at.staged_epilogue(), constants, static_cast<int>(shared_bytes), [] {
    return fmt::format("{}{}{}", device_code::loaders, device_code::finish,
                       device_code::mma_product);
  });
}

std::shared_ptr<KernelSequence> bind_mma_kernel(const BoundProduct& at) {
  // A multiprocessor needs this many blocks to hide their barriers, and a split this many steps to
  // repay its partial sums.
  constexpr int64_t kResidentBlocks = 2;
  constexpr int64_t kLeastSplitSteps = 4;
  const int64_t wave = kResidentBlocks * at.setting.gpu.multiprocessors;
  const auto [large, small] = mma_tiles(at);
  const MmaTile tile = at.count_tiles(large.rows, large.columns) >= wave ? large : small;
  const int64_t splits = std::max<int64_t>(
      std::min(wave / at.count_tiles(tile.rows, tile.columns), at.steps() / kLeastSplitSteps), 1);
  const ProductSizes sizes = at.sizes(tile.rows, tile.columns, splits);
  KernelLaunch launch{mma_function(at, tile), {sizes.tasks, 32 * kMmaWarps}};
  BoundProduct::add_operand(launch.arguments, at.left);
  BoundProduct::add_operand(launch.arguments, at.right);
  return at.finish(std::move(launch), at.staged_epilogue(), sizes,
                   splits > 1 ? sizes.tasks * tile.rows * tile.columns * 4 : 0,
                   fmt::format("{} in tiles of {} x {}", at.left_type == "f32" ? "FMA" : "mma",
                               tile.rows, tile.columns));
}

}  // namespace

std::shared_ptr<KernelSequence> bind_mma_product(const Call& call, const Binder& binder,
                                                 const Setting& setting) {
  const BoundProduct at(call, binder, setting, false);
  return suits_few_rows(at) ? bind_few_rows(at) : bind_mma_kernel(at);
}

}  // namespace onnxfuse::backend::cuda
