
#include <fmt/format.h>
#include <bit>

#include "backend/cuda/attention/rows.h"
#include "backend/cuda/device_code.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kAttentionThreads = 32 * kWarps;
constexpr int64_t kBandRows = 16;
constexpr int64_t kLeastTileKeys = 16;
constexpr int64_t kRowPaddingBytes = 16;

struct TileShape {
  int64_t depth;
  int64_t width;
  int64_t element;
  int64_t bands = 1;  // Of queries, in each warp.
  int64_t keys = kWarps * kLeastTileKeys;
  int64_t parts = 1;  // Into which the warps divide those.
  int64_t stages = 2;

  explicit TileShape(const BoundAttention& at)
      : depth(round_up(at.depth, 16)),
        width(round_up(at.width, 16)),
        element(static_cast<int64_t>(size_of(at.q.type))) {}

  int64_t rows() const { return kWarps / parts * bands * kBandRows; }

  int shared_bytes() const {
    return static_cast<int>((rows() + stages * keys) * (depth * element + kRowPaddingBytes) +
                            stages * keys * (width * element + kRowPaddingBytes));
  }
};

TileShape for_many_queries(const GpuAttention& at) {
  TileShape tile(at);
  // Few enough keys that several blocks fit on a multiprocessor.
  constexpr int64_t kTileBytes = 8192;
  constexpr int kAmpleSharedBytes = 200 << 10;
  const int64_t head = std::max(tile.depth, tile.width);
  const bool has_room = head <= 64 && at.setting.gpu.shared_bytes_per_block >= kAmpleSharedBytes;
  const auto fitting = (has_room ? 2 : 1) * kTileBytes / (head * tile.element);
  tile.keys = std::clamp<int64_t>(std::bit_floor<uint64_t>(fitting), kLeastTileKeys, tile.keys);
  return tile;
}

// Bound by memory, so every warp should work and two tiles should be on their way.
std::optional<TileShape> for_few_queries(const GpuAttention& at) {
  TileShape tile(at);
  tile.parts = kWarps;
  // Short heads would otherwise spend more on each round than on its bytes.
  if ((tile.depth + tile.width) * tile.element <= 256) tile.keys *= 2;
  for (tile.stages = 3; tile.stages >= 2; --tile.stages) {
    if (tile.shared_bytes() <= at.setting.gpu.shared_bytes_per_block) return tile;
  }
  return std::nullopt;
}

bool has_static_queries(const GpuAttention& at) { return at.call.inputs[0].shape[2].is_static(); }

TileShape choose_tile_shape(const GpuAttention& at) {
  if (const auto few = at.rows() <= kBandRows ? for_few_queries(at) : std::nullopt) return *few;
  // A second band of queries in each warp halves the reads of shared memory, which bound the tensor
  // cores. It needs registers to spare, blocks enough for the chip, and a length that cannot
  // change.
  TileShape tile = for_many_queries(at);
  const bool has_room =
      is_half(at.q.type) && std::max(at.depth, at.width) <= 64 && at.call.programs.empty();
  const int64_t blocks = at.batches * at.key_heads * ceil_div(at.rows(), 2 * tile.rows());
  const bool is_long = has_static_queries(at) && at.rows() > tile.rows();
  if (has_room && is_long && blocks >= 2 * at.setting.gpu.multiprocessors) tile.bands = 2;
  return tile;
}

// The longest key or value whose tiles fit in registers and shared memory.
int64_t longest_head(const GpuTraits& gpu, DType type) {
  constexpr int64_t kInRegisters = 256;
  constexpr int64_t kGrain = 16;  // To which a head is padded.
  const int64_t row_bytes =
      gpu.shared_bytes_per_block / (kWarps * kBandRows + 4 * kLeastTileKeys) - kRowPaddingBytes;
  return std::min(kInRegisters, row_bytes / static_cast<int64_t>(size_of(type)) / kGrain * kGrain);
}

// With too few queries to fill the chip, as in decoding, blocks share out the keys. They run in
// waves, and a last one that is part empty costs as much as a full one.
int64_t choose_shares(const GpuAttention& at, const TileShape& tile, int64_t tasks) {
  constexpr int kMostShares = 32;
  constexpr int64_t kMergingTiles = 2;  // Merging takes as long as these, and more for many shares.
  const GpuTraits& gpu = at.setting.gpu;
  const int64_t wave =
      gpu.multiprocessors * std::min(gpu.shared_bytes_per_block / tile.shared_bytes(), 2);
  // Blocks of many queries are bound by arithmetic, which even one on each multiprocessor fills.
  if (tasks > (tile.parts > 1 ? 2 * wave : gpu.multiprocessors)) return 1;
  const auto cost = [&](int shares) {
    const int64_t tiles = ceil_div(ceil_div(at.keys, tile.keys), shares);
    const int64_t merging = shares == 1 ? 0 : kMergingTiles + shares * tile.parts / 8;
    return ceil_div(tasks * shares, wave) * (tiles + 1) + merging;
  };
  return std::ranges::min(integers(1, kMostShares + 1), {}, cost);
}

FunctionPtr flash_function(const GpuAttention& at, const TileShape& tile) {
  const std::string constants = fmt::format(
      "constexpr int kDepth = {}, kWidth = {}, kTileKeys = {}, kKeys = {}, kBands = {};\n"
      "constexpr int kThreads = {}, kStages = {}, kCellRows = 2;\n"
      "constexpr bool kIsPacked = {};\n",
      tile.depth, tile.width, tile.keys, tile.keys / tile.parts, tile.bands, kAttentionThreads,
      tile.stages, at.is_packed());
  return at.function(constants, tile.shared_bytes(), [] {
    return fmt::format("{}{}{}", device_code::split_floats, device_code::attention_products,
                       device_code::attention);
  });
}

}  // namespace

void add_flash_spares(const GpuAttention& at, KernelSequence& launch) {
  if (has_static_queries(at)) return launch.add_spare(flash_function(at, choose_tile_shape(at)));
  launch.add_spare(flash_function(at, for_many_queries(at)));
  if (const std::optional<TileShape> few = for_few_queries(at))
    launch.add_spare(flash_function(at, *few));
}

std::shared_ptr<KernelSequence> bind_flash_attention(const GpuAttention& at) {
  const TileShape tile = choose_tile_shape(at);
  const int64_t tasks = at.batches * at.key_heads * ceil_div(at.rows(), tile.rows());
  const int64_t shares = choose_shares(at, tile, tasks);

  Arguments arguments;
  const int64_t vector = Binder::kAlignment / static_cast<int64_t>(size_of(at.q.type));
  bool is_aligned = (at.depth | at.width) % vector == 0;
  for (const Array* array : {&at.q, &at.k, &at.v, &at.result}) {
    arguments.add_all(array->place, array->strides[0], array->strides[1], array->strides[2]);
    is_aligned &= at.binder.alignment(array->place) == Binder::kAlignment &&
                  has_row_strides_of(*array, vector);
  }
  arguments.add_all(Scratch{}, at.key_heads, at.group, at.queries, at.keys, at.depth, at.width,
                    shares, static_cast<float>(at.how.scale), is_aligned);
  at.add_program_arguments(arguments);

  const int64_t parts = shares * tile.parts;
  const int64_t part_bytes =
      at.batches * at.key_heads * at.rows() * (tile.width + 4) * int64_t{sizeof(float)};
  const auto launch = std::make_shared<KernelSequence>(
      std::vector<KernelLaunch>{
          {flash_function(at, tile), {tasks * shares, kAttentionThreads}, std::move(arguments)}},
      parts > 1 ? parts * part_bytes : 0, [at = BoundAttention(at), parts] {
        return at.describe() + (parts > 1 ? fmt::format(", keys split in {}", parts) : "");
      });
  add_flash_spares(at, *launch);
  return launch;
}

TableRow flash_attention_row(const Setting& setting) {
  const auto has_short_heads = [&](ir::Value call) {
    const int64_t most = longest_head(setting.gpu, call.type());
    return call.operand(0).size(-1) <= most && call.size(-1) <= most;
  };
  return {{.name = "flash_attention",
           .kind = Implementation::Kind::Attention,
           .summary = "tiles of keys through shared memory, for heads of up to 256 elements",
           .accepts = has_short_heads,
           .reads_in_place = [](int, const Region& region) { return region.is_contiguous(-1); }},
          [&](const Call& call, const Binder& binder) {
            return bind_flash_attention({call, binder, setting});
          }};
}

}  // namespace onnxfuse::backend::cuda
