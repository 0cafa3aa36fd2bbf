#include "backend/attention.h"

#include <bit>

#include "backend/cuda/attention/rows.h"
#include "backend/cuda/codegen/source_writer.h"
#include "backend/cuda/device_code.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

constexpr int kAttentionThreads = 128;
constexpr int64_t kRowsPerBand = kAttentionThreads / 2;

// Merging the shares takes about as long as this many tiles of keys.
constexpr int64_t kLeastShareTiles = 3;

// A second band of queries in each warp halves the reads of shared memory, which bound the tensor
// cores. It needs registers to spare, blocks enough for the chip, and a length that cannot change.
int64_t choose_bands(const Call& call, const BoundAttention& at, const GpuTraits& gpu) {
  const bool has_room =
      is_half(at.q.type) && std::max(at.depth, at.width) <= 64 && !at.bias && !at.keep;
  const int64_t blocks = at.batches * at.key_heads * ceil_div(at.rows(), 2 * kRowsPerBand);
  const bool is_long = call.inputs[0].shape.end()[-2].is_static() && at.rows() > kRowsPerBand;
  return has_room && is_long && blocks >= 2 * gpu.multiprocessors ? 2 : 1;
}

constexpr int64_t kLeastTileKeys = 16;
constexpr int64_t kRowPaddingBytes = 16;

struct TileShape {
  int64_t bands;
  int64_t depth;
  int64_t width;
  int64_t keys;
  int shared_bytes;

  int64_t rows() const { return bands * kRowsPerBand; }
  auto operator<=>(const TileShape&) const = default;

  TileShape(const BoundAttention& at, int64_t bands)
      : bands(bands), depth(round_up(at.depth, 16)), width(round_up(at.width, 16)) {
    const auto element = static_cast<int64_t>(size_of(at.q.type));
    // Few enough that several blocks fit on a multiprocessor.
    keys = std::clamp<int64_t>(std::bit_floor<uint64_t>(8192 / (std::max(depth, width) * element)),
                               kLeastTileKeys, 64);
    shared_bytes = static_cast<int>((rows() + 2 * keys) * (depth * element + kRowPaddingBytes) +
                                    2 * keys * (width * element + kRowPaddingBytes));
  }
};

std::string source_for(const BoundAttention& at, const TileShape& tile) {
  return fmt::format(
      "using T = {};\nusing Bias = {};\nconstexpr int kDepth = {}, kWidth = {}, kKeys = {}, kBands "
      "= {};\n"
      "constexpr int kThreads = {}, kSharedBytes = {};\n"
      "constexpr bool kHasBias = {}, kHasKeep = {}, kZeroesUndefinedRows = {};\n{}{}",
      device_type(at.q.type), device_type(at.bias ? at.bias->type : DType::Float32), tile.depth,
      tile.width, tile.keys, tile.bands, kAttentionThreads, tile.shared_bytes, at.bias.has_value(),
      at.keep.has_value(), at.how.zeroes_undefined_rows, device_code::attention_products,
      device_code::attention);
}

// Whether every row starts on a multiple of `elements`.
bool has_aligned_rows(const Array& array, const Binder& binder, int64_t elements) {
  return binder.alignment(array.place) % (elements * size_of(array.type)) == 0 &&
         (array.strides[0] | array.strides[1] | array.strides[2]) % elements == 0;
}

// The longest key or value whose tiles fit in registers and shared memory.
int64_t most_head_bytes(const GpuTraits& gpu) {
  constexpr int64_t kInRegisters = 512;
  // A head is padded to 16 elements, of up to 4 bytes.
  constexpr int64_t kGrain = 64;
  const int64_t in_shared_memory =
      gpu.shared_bytes_per_block / (kRowsPerBand + 4 * kLeastTileKeys) - kRowPaddingBytes;
  return std::min(kInRegisters, in_shared_memory / kGrain * kGrain);
}

LaunchPtr bind_attention(const Call& call, const Binder& binder, const Setting& setting) {
  const BoundAttention at(call, binder);
  if (std::max(at.rows(), at.keys) >= 1 << 30) {
    fail<InputError>("attention on the GPU takes fewer than 2^30 queries and keys");
  }
  const TileShape tile(at, choose_bands(call, at, setting.gpu));
  FunctionPtr& function = binder.memo<std::map<TileShape, FunctionPtr>>()[tile];
  if (!function) function = setting.functions.get(source_for(at, tile), tile.shared_bytes);

  // With too few queries to fill the chip, as in decoding, blocks share out the keys.
  const int64_t tasks = at.batches * at.key_heads * ceil_div(at.rows(), tile.rows());
  const int64_t tiles = ceil_div(at.keys, tile.keys);
  const int64_t wanted = std::clamp<int64_t>(
      std::min(2 * setting.gpu.multiprocessors / tasks, tiles / kLeastShareTiles), 1, 32);
  const int64_t share_keys = ceil_div(tiles, wanted) * tile.keys;
  const int64_t shares = ceil_div(at.keys, share_keys);

  Arguments arguments;
  const int64_t vector = 16 / static_cast<int64_t>(size_of(at.q.type));
  bool is_aligned = (at.depth | at.width) % vector == 0;
  bool is_paired = true;
  const auto add_array = [&](const Array& array) {
    arguments.add_all(array.place, array.strides[0], array.strides[1], array.strides[2]);
  };
  for (const Array* array : {&at.q, &at.k, &at.v, &at.result}) {
    add_array(*array);
    is_aligned &= has_aligned_rows(*array, binder, vector);
  }
  for (const std::optional<Array>* array : {&at.bias, &at.keep}) {
    *array ? add_array(**array) : arguments.add_all(0, 0, 0, 0);
    is_paired &= !*array || has_aligned_rows(**array, binder, 2);
  }
  arguments.add(Scratch{});
  arguments.add_control();
  arguments.add_all(at.key_heads, at.group, at.queries, at.keys, at.depth, at.width, shares,
                    share_keys, static_cast<float>(at.how.scale), is_aligned, is_paired);

  const int64_t partial_bytes =
      kAttentionThreads * tile.bands * (tile.width / 2 + 4) * int64_t{sizeof(float)};
  return std::make_shared<KernelSequence>(
      std::vector<KernelLaunch>{
          {function, {tasks * shares, kAttentionThreads}, std::move(arguments)}},
      shares > 1 ? tasks * shares * partial_bytes : 0, [at, shares] {
        return at.describe() + (shares > 1 ? fmt::format(", keys split in {}", shares) : "");
      });
}

}  // namespace

TableRow flash_attention_row(const Setting& setting) {
  const auto has_short_heads = [&](ir::Value call) {
    const int64_t most = most_head_bytes(setting.gpu) / static_cast<int64_t>(size_of(call.type()));
    return call.operand(0).size(-1).highest() <= most && call.size(-1).highest() <= most;
  };
  return {{.name = "flash_attention",
           .kind = Implementation::Kind::Attention,
           .summary = "tiles of keys through shared memory, for heads of up to 512 bytes",
           .accepts = has_short_heads,
           .reads_in_place = [](int, const Region& region) { return region.is_contiguous(-1); }},
          [&](const Call& call, const Binder& binder) {
            return bind_attention(call, binder, setting);
          }};
}

}  // namespace onnxfuse::backend::cuda
