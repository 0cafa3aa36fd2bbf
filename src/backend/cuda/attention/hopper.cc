#include <fmt/format.h>
#include "backend/cuda/attention/rows.h"
#include "backend/cuda/codegen/source_writer.h"
#include "backend/cuda/device_code.h"
#include "backend/cuda/gemm/wgmma.h"
#include "backend/cuda/libraries/library_launch.h"
#include "backend/cuda/runtime/prelude/abi.cuh"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr int kWarpgroupThreads = 128;
constexpr int64_t kWarpgroupRows = 64;
constexpr int64_t kLongestHead = 256;

// Softmax takes longer than the products of heads up to this size. Warpgroups then gain nothing by
// taking turns at those, and a third one helps.
constexpr int64_t kShortHead = 64;

// Up to this size, three warpgroups still have the registers for a tile of 96 keys.
constexpr int64_t kMiddlingHead = 96;

int64_t longer_head(const BoundAttention& at) { return std::max(at.depth, at.width); }

struct HopperTile {
  int64_t warpgroups;
  int64_t keys;
  int64_t stages;
  bool takes_turns;
  int64_t query_stages = 2;
  int shared_bytes;

  int64_t rows() const { return warpgroups * kWarpgroupRows; }

  HopperTile(const GpuAttention& at, int64_t warpgroups)
      : warpgroups(warpgroups),
        keys(longer_head(at) > 128                             ? 64
             : longer_head(at) > kShortHead && warpgroups == 3 ? 96
                                                               : 128),
        stages(longer_head(at) > kShortHead ? 2 : 3),
        takes_turns(longer_head(at) > kShortHead) {
    constexpr int64_t kBarrierBytes = 1024;  // With their padding.
    const auto pipeline_bytes = [](int64_t rows, int64_t columns) {
      return rows * round_up(columns, kStripColumns) * int64_t{sizeof(uint16_t)} + kBarrierBytes;
    };
    const int64_t for_keys =
        pipeline_bytes(stages * keys, at.depth) + pipeline_bytes(stages * keys, at.width);
    if (for_keys + pipeline_bytes(2 * rows(), at.depth) > at.setting.gpu.shared_bytes_per_block)
      query_stages = 1;
    shared_bytes = static_cast<int>(for_keys + pipeline_bytes(query_stages * rows(), at.depth));
  }
};

FunctionPtr hopper_function(const GpuAttention& at, const HopperTile& tile) {
  const std::string constants = fmt::format(
      "constexpr int kDepth = {}, kWidth = {}, kKeys = {}, kTileKeys = kKeys, kBands = 1, "
      "kCellRows = {};\n"
      "constexpr int kWarpgroups = {}, kStages = {}, kQueryStages = {}, kTakesTurns = {};\n",
      at.depth, at.width, tile.keys, ceil_div(tile.rows(), ir::Attention::kCellSize),
      tile.warpgroups, tile.stages, tile.query_stages, tile.takes_turns);
  return at.function(constants, tile.shared_bytes, [&] {
    return fmt::format("{}{}{}{}", device_code::hopper,
                       wgmma_from_shared_memory({device_type(at.q.type)}, tile.keys),
                       wgmma_from_registers(at.q.type, at.width), device_code::hopper_attention);
  });
}

// Where tasks differ in length, the longest of as many heads as the L2 cache holds go first.
int64_t count_section_heads(const BoundAttention& at) {
  constexpr int64_t kSectionBytes = 16 << 20;
  if (!at.has(BoundAttention::Role::Marks)) return 1;
  const int64_t fitting = kSectionBytes / (at.keys * (at.depth + at.width) * 2);
  return std::clamp<int64_t>(fitting, 1, at.batches * at.key_heads) * at.group;
}

int64_t count_tasks(const BoundAttention& at, const HopperTile& tile) {
  return at.batches * at.key_heads * at.group * ceil_div(at.queries, tile.rows());
}

// A program needs the registers that a third warpgroup would take, and under a mask taller tiles
// would more often be partly hidden.
bool may_use_three_warpgroups(const GpuAttention& at) {
  return longer_head(at) <= kMiddlingHead && at.call.programs.empty();
}

HopperTile choose_tile(const GpuAttention& at) {
  constexpr double kGainFromThree = 1.12;
  const auto time_of = [&](const HopperTile& tile) {
    return static_cast<double>(ceil_div(count_tasks(at, tile), at.setting.gpu.multiprocessors) *
                               tile.rows() * round_up(at.keys, tile.keys));
  };
  const HopperTile two(at, 2);
  if (!may_use_three_warpgroups(at)) return two;
  const HopperTile three(at, 3);
  return time_of(three) < kGainFromThree * time_of(two) ? three : two;
}

// Given that its buffer is aligned. No address is looked at, for the two kernels differ in their
// bits.
bool suits_bulk_copies(const Array& array) {
  const auto advances = [&](int axis) { return array.shape[axis] == 1 || array.strides[axis] > 0; };
  return alignment_of(array.place.offset) == Binder::kAlignment &&
         has_row_strides_of(array, kHalvesInWord) && advances(0) && advances(1) && advances(2);
}

// The other kernel has smaller blocks, puts the queries of grouped heads side by side, and can
// share out the keys.
bool suits_hopper_kernel(const GpuAttention& at, const HopperTile& tile) {
  const bool fills_tiles = at.queries > kWarpgroupRows && at.keys > kWarpgroupRows;
  constexpr int64_t kFewKeys = 1024;
  const bool fills_chip = 6 * count_tasks(at, tile) >= at.setting.gpu.multiprocessors;
  return fills_tiles && (fills_chip || at.keys <= kFewKeys) &&
         std::ranges::all_of(std::array{at.q, at.k, at.v, at.result}, suits_bulk_copies);
}

TiledLayout tiled(const Array& array, int64_t tile_rows) {
  TiledLayout layout{array.shape, array.strides, tile_rows};
  for (int axis = 0; axis + 1 < TiledLayout::kRank; ++axis) {
    if (array.shape[axis] == 1) layout.strides[axis] = kHalvesInWord;
  }
  return layout;
}

std::shared_ptr<KernelSequence> bind_hopper_kernel(const GpuAttention& at, const HopperTile& tile) {
  // An array in a misaligned buffer goes through scratch memory.
  std::vector<KernelLaunch> calls;
  int64_t scratch_bytes = 0;
  const auto bounce_for = [&](const Array& array) -> std::optional<Scratch> {
    if (at.binder.alignment(array.place) == Binder::kAlignment) return std::nullopt;
    const int64_t bytes = round_up(elements_spanned(array) * 2, Binder::kAlignment);
    return Scratch{std::exchange(scratch_bytes, scratch_bytes + bytes)};
  };
  const auto copy = [&](const Array& array, auto from, auto to) {
    const int64_t count = elements_spanned(array);
    calls.push_back(
        {at.setting.functions.get(fmt::format("using Unit = u16;\n{}", device_code::copy)),
         Grid::covering(count), Arguments::of(from, to, count)});
  };

  Arguments arguments;
  for (const auto& [array, rows] :
       {std::pair(&at.q, tile.rows()), std::pair(&at.k, tile.keys), std::pair(&at.v, tile.keys)}) {
    if (const std::optional<Scratch> bounce = bounce_for(*array)) {
      copy(*array, array->place, *bounce);
      arguments.add_tiled(*bounce, tiled(*array, rows));
    } else {
      arguments.add_tiled(array->place, tiled(*array, rows));
    }
  }
  const std::optional<Scratch> result = bounce_for(at.result);
  result ? arguments.add(*result) : arguments.add(at.result.place);
  arguments.add_all(at.result.strides[0], at.result.strides[1], at.result.strides[2]);
  const int64_t tasks = count_tasks(at, tile);
  arguments.add_all(tasks, at.key_heads * at.group, count_section_heads(at), at.group, at.queries,
                    at.keys, static_cast<float>(at.how.scale));
  at.add_program_arguments(arguments);
  calls.push_back({hopper_function(at, tile),
                   {std::min<int64_t>(tasks, at.setting.gpu.multiprocessors),
                    static_cast<int>(tile.warpgroups + 1) * kWarpgroupThreads},
                   std::move(arguments)});
  if (result) copy(at.result, *result, at.result.place);

  return std::make_shared<KernelSequence>(
      std::move(calls), scratch_bytes, [at = BoundAttention(at), tile, scratch_bytes] {
        return fmt::format("{}, wgmma in tiles of {} x {}{}", at.describe(), tile.rows(), tile.keys,
                           scratch_bytes > 0 ? ", realigned" : "");
      });
}

LaunchPtr bind_hopper_attention(const GpuAttention& at) {
  const HopperTile tile = choose_tile(at);
  const auto launch =
      suits_hopper_kernel(at, tile) ? bind_hopper_kernel(at, tile) : bind_flash_attention(at);
  const auto is_static = [&](int input) { return at.call.inputs[input].shape[2].is_static(); };
  if (is_static(0) && (is_static(1) || at.queries <= kWarpgroupRows)) return launch;
  add_flash_spares(at, *launch);
  launch->add_spare(hopper_function(at, {at, 2}));
  if (may_use_three_warpgroups(at)) launch->add_spare(hopper_function(at, {at, 3}));
  return launch;
}

bool hopper_accepts(ir::Value call) {
  const auto is_whole_words = [](const ir::Dim& size) {
    return size % kHalvesInWord == 0 && size <= kLongestHead;
  };
  // A bulk copy of packed keys would run on into the next batch.
  if (!call.node().as<ir::Attention>()->packed.empty()) return false;
  return is_half(call.type()) && is_whole_words(call.operand(0).size(-1)) &&
         is_whole_words(call.size(-1));
}

}  // namespace

TableRow hopper_attention_row(const Setting& setting) {
  return {{.name = "hopper_attention",
           .kind = Implementation::Kind::Attention,
           .summary = "wgmma and bulk copies, for halves; flash_attention's kernel for small sizes",
           .is_available = setting.gpu.has_wgmma(),
           .accepts = hopper_accepts,
           .reads_in_place = [](int, const Region& region) { return region.is_contiguous(-1); }},
          [&](const Call& call, const Binder& binder) {
            return bind_hopper_attention({call, binder, setting});
          }};
}

}  // namespace onnxfuse::backend::cuda
