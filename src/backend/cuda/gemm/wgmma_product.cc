// The launch of wgmma_product.cuh.
#include <fmt/format.h>

#include "backend/cuda/device_code.h"
#include "backend/cuda/gemm/bound_product.h"
#include "backend/cuda/gemm/wgmma.h"
#include "backend/cuda/gemm/wgmma_tiles.h"
#include "core/storage.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

// Bulk copies take a step from one tap, pad only with zeros, and have few bits for a window's
// geometry.
bool has_bulk_windows(const BoundProduct& at) {
  constexpr int64_t kLongestStride = 8;
  constexpr int64_t kFarthest = 100;
  if (at.conv == nullptr || at.conv->before.size() != 2 || at.left.bounce ||
      at.left.array.shape[3] * size_of(at.left.array.type) % kStepBytes != 0 ||
      at.call.inputs.size() > 2)
    return false;
  const WindowLayout windows = at.windows();
  return std::ranges::all_of(integers(0, 2), [&](int axis) {
    const int64_t reach =
        at.binder.sizes()(at.call.inputs[1].shape[axis + 1]) * at.conv->dilations[axis];
    return windows.strides[axis] <= kLongestStride &&
           std::max({reach, std::abs(windows.first[axis]), std::abs(windows.last[axis])}) <=
               kFarthest;
  });
}

bool gathers_windows(const BoundProduct& at) { return at.conv != nullptr && !has_bulk_windows(at); }

int count_threads(const BoundProduct& at, const WgmmaTile& tile) {
  const bool has_loading_warpgroup = tile.warpgroups() > 1 || gathers_windows(at) || at.is_coded();
  return static_cast<int>(128 * tile.warpgroups() + (has_loading_warpgroup ? 128 : 32));
}

FunctionPtr wgmma_function(const BoundProduct& at, const WgmmaTile& tile) {
  constexpr int64_t kBarrierBytes = 1024;  // With their padding.
  constexpr int64_t kReservedBytes = 1024;
  constexpr int64_t kMostStages = 12;
  // Two lone warpgroups share a multiprocessor, as do the end of one kernel and the start of the
  // next.
  const int64_t most_bytes = tile.team == WgmmaTile::Team::Alone
                                 ? (at.setting.gpu.shared_bytes_per_block - kReservedBytes) / 2
                                 : at.setting.gpu.shared_bytes_per_block;
  const int64_t fixed_bytes = kBarrierBytes + 4 * tile.warpgroups() * kStagingBytes;
  const int64_t stage_bytes = (tile.rows + tile.columns) * kStepBytes;
  const int64_t stages = std::min<int64_t>((most_bytes - fixed_bytes) / stage_bytes, kMostStages);
  const std::string constants = fmt::format(
      "constexpr int kRows = {}, kColumns = {}, kBands = {}, kStages = {}, kWarpgroups = {};\n"
      "constexpr int kThreads = {}, kCodedAhead = {};\n"
      "constexpr bool kHasWeights = {}, kTakesTurns = {}, kMaySplit = {}, kGathersWindows = {};\n"
      "constexpr bool kLeftIsTransposed = {}, kRightIsTransposed = {};\n",
      tile.rows, tile.columns, tile.bands(), stages, tile.warpgroups(), count_threads(at, tile),
      at.coding.bits == 8 || tile.columns > 128 ? 2 : 3,
      at.binder.weight(at.call.inputs[1].buffer) && !at.right.bounce,
      tile.team == WgmmaTile::Team::InTurns, tile.may_split(), gathers_windows(at),
      at.left.is_transposed, at.right.is_transposed);
  const auto shared_bytes = static_cast<int>(fixed_bytes + stages * stage_bytes);
  return at.function(at.staged_epilogue(), constants, shared_bytes, [&] {
    return fmt::format(
        "{}{}{}{}{}{}", device_code::hopper,
        wgmma_from_shared_memory({at.left_type, at.left.is_transposed, at.right.is_transposed},
                                 tile.columns),
        device_code::loaders, device_code::bulk_loaders, device_code::finish,
        device_code::wgmma_product);
  });
}

std::shared_ptr<KernelSequence> bind_wgmma_kernel(const BoundProduct& at) {
  const auto [tile, splits] = choose_wgmma_plan(at);
  ProductSizes sizes = at.sizes(tile.rows, tile.columns, splits);
  const bool is_plain = at.conv == nullptr && !at.left.is_transposed;
  sizes.copied_rows = static_cast<int>(is_plain ? std::min(tile.rows, at.rows) : tile.rows);
  const int64_t resident = at.setting.gpu.multiprocessors * tile.resident_blocks();
  KernelLaunch launch{wgmma_function(at, tile),
                      {std::min<int64_t>(sizes.tasks, resident), count_threads(at, tile)}};
  if (has_bulk_windows(at)) {
    const Array image = at.binder.array(at.call.inputs[0]);
    launch.arguments.add_tiled(image.place, {image.shape, dense_strides(image.shape), tile.rows,
                                             static_cast<int>(size_of(image.type)), at.windows()});
  } else {
    BoundProduct::add_operand(launch.arguments, at.left,
                              at.conv ? std::nullopt : std::optional(sizes.copied_rows));
  }
  BoundProduct::add_operand(launch.arguments, at.right,
                            at.is_coded() ? std::nullopt : std::optional(tile.columns / at.panels));
  return at.finish(std::move(launch), at.staged_epilogue(), sizes,
                   splits > 1 ? sizes.tasks * tile.rows * tile.columns * 4 : 0,
                   fmt::format("wgmma in tiles of {} x {}{}", tile.rows, tile.columns,
                               tile.team == WgmmaTile::Team::InTurns ? ", in turns" : ""));
}

}  // namespace

std::shared_ptr<KernelSequence> bind_wgmma_product(const Call& call, const Binder& binder,
                                                   const Setting& setting) {
  const BoundProduct at(call, binder, setting, true);
  // With more rows than this, bulk copies stream plain weights better than loads do.
  constexpr int64_t kMostLoadedRows = 16;
  const bool has_few = suits_few_rows(at) && (at.is_coded() || at.rows <= kMostLoadedRows);
  return has_few ? bind_few_rows(at) : bind_wgmma_kernel(at);
}

}  // namespace onnxfuse::backend::cuda
