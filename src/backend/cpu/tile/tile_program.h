// A kernel as a list of SIMD routines, each of which runs over a whole tile.
#pragma once

#include <optional>
#include <span>
#include <string>
#include "backend/cpu/jit/fused_loop.h"
#include "backend/cpu/simd/routines.h"
#include "backend/cpu/simd/transcendental.h"
#include "backend/cpu/tile/tiling.h"

namespace onnxfuse::backend::cpu {

/// The sides of a tile along which a value varies.
struct Span {
  bool rows = false;
  bool columns = false;

  Span operator|(Span other) const { return {rows || other.rows, columns || other.columns}; }
  bool operator==(const Span&) const = default;
};

inline constexpr Span kWholeTile{true, true};

/// Beside those of a plan and those of an `Access`: the launch's scratch memory, and the staged
/// block.
inline constexpr int kScratchBuffer = -3;
inline constexpr int kStagedBuffer = -4;

/// A value of a tile. One that spans only the rows is a dense vector.
struct Slot {
  enum class Home : uint8_t { Register, Memory, Constant };

  Home home;
  DType type;
  Span span;
  int64_t offset = 0;     // In the registers; or for a constant, its bits.
  int64_t row_bytes = 0;  // In memory.
  int64_t width = static_cast<int64_t>(size_of(type));
  int walk = kNone;          // In memory.
  bool is_staged = false;    // Whether its memory is in the cache, and ends with slack.
  bool is_fetched = false;   // Whether the maps prefetch its next tile.
  bool is_streamed = false;  // Whether it is stored past the cache.
};

/// An access at concrete sizes, in bytes; or for an index, in units of 1.
struct Walk {
  Place place;
  int64_t row_stride;
  int64_t column_stride;
  std::vector<std::pair<int, int64_t>> strides;  // By axis, where not 0.

  /// Those of the tiling's loops that move it, innermost first, and the stride along each.
  std::vector<std::pair<Tiling::Loop, int64_t>> loops;
};

/// What a routine computes.
struct Formula {
  ir::Op op = ir::Op::Cast;
  DType from{};                 // The type of the last operand.
  DType to{};                   // For a cast.
  std::optional<ir::Op> inner;  // Takes the first two operands, and gives `op` its first.
  FunctionUse use;
  bool saturates = false;  // Whether a cast is from float32 to a short integer.

  std::optional<LaneFunction> lane_function() const {
    return from == DType::Float32 ? find_lane_function(op, use) : std::nullopt;
  }
};

struct TileOp {
  enum class Kind : uint8_t {
    Locate,   // Points `out` at this tile of `walk`, moved by the scalar `in[0]` if there is one.
    Compute,  // Runs `routine`.
    Fused,    // Runs the loop of `fusion`.
    Gather,   // From `walk` moved by `in[2]`, with offsets `in[0]` and conditions `in[1]`.
    Spread,   // Makes `in[0]` dense over the span of `out`.
    Scatter,  // `in[0]`, to `walk`.
    Index,    // The offsets of `walk` themselves.
    Check,    // Of indices `in[0]` against the extent `in[1]`, where `in[2]` holds.
    Reduce,   // Within the tile, with positions from `walk`.
    Accumulate,  // Adds `in[0]` to the running totals of reduction `total`.
  };

  struct Prefetch {
    int walk = kNone;
    int64_t offset = 0;
    int64_t step = 0;
  };

  Kind kind;
  int out = kNone;
  std::array<int, 3> in{kNone, kNone, kNone};
  int walk = kNone;
  int total = kNone;
  int fusion = kNone;
  int origin = kNone;
  bool counts_from_end = false;  // Whether a check takes negative indices.
  bool is_flat = false;          // Whether the tile can be taken as one row.
  bool is_store = false;         // Whether it writes to memory.
  bool along_rows = false;
  bool is_float_sum = false;  // Whether a reduction is a sum of float32.
  bool squares = false;       // Whether it is of the squares of `in[0]`.
  Formula formula;
  Routine routine = nullptr;
  TransferRoutine transfer = nullptr;
  ReduceRoutine reduce = nullptr;
  int cost = 0;  // Of `routine`, for each element, in the units of `ir::traits`.
  Prefetch prefetch;
};

using Section = std::vector<TileOp>;

/// A run of maps as one loop, which may end with a sum along its rows.
struct Fusion {
  FusedLoop loop;
  std::shared_ptr<const LoopCode> code;
  /// A variant whose large results bypass the cache, for tiles in which they are whole lines.
  std::shared_ptr<const LoopCode> streaming_code;
  std::vector<int> streamed;              // The strips of those results.
  std::vector<int> strips;                // The slots that it reads and writes.
  std::vector<int> scattered;             // The strips whose rows lie apart.
  std::vector<TileOp::Prefetch> fetches;  // The strips after those, which it only prefetches.
  Span span;
  bool is_flat = false;
  /// Whether it overwrites what it reads, so that vectors must not overlap.
  bool is_in_place = false;
  Section members;  // For the tiles that the loop cannot take, or gives up on.

  /// Whether its streams look ahead along a row, rather than in the next tile.
  bool has_long_rows(const Tiling& tiling) const {
    constexpr int64_t kLongRow = 2048;
    return is_flat || span != kWholeTile || tiling.columns >= kLongRow;
  }

  bool takes(int64_t columns) const {
    return columns >= code->lanes && (!is_in_place || columns % code->lanes == 0);
  }
};

/// Moves a stage of the tiling between memory and its copy.
struct StageMove {
  int stage;
  int walk;  // Through memory.
  int64_t width;
  TransposeRoutine transpose;
};

/// A reduction that spans several tiles.
struct Total {
  int slot;  // Of the result: values, and for an arg-reduction positions before them.
  ir::Reducer reducer;
  int64_t identity;
  Routine merge;
  MergeRoutine merge_searches;
  int64_t bytes;
};

/// For each tile of the kept axes: `kept[0]`, then `sweeps[0]` for every tile of the reduced axes,
/// then `kept[1]`, and so on. If one tile spans the reduced axes, `kept[0]` is all there is.
struct TileProgram {
  /// `accumulator_stride` is the row stride of an epilogue's accumulator, which is then float32 or
  /// float64.
  TileProgram(const Kernel& kernel, Tiling tiling, const Binder& binder,
              int64_t accumulator_stride = 0);

  /// Elements that a slot of this span holds, padded so that whole vectors may be written.
  int64_t capacity(Span span) const;
  /// In the order in which they first run.
  std::vector<const Section*> sections() const;
  /// The members of a fused operation, or any other itself.
  std::span<const TileOp> parts_of(const TileOp& op) const;
  /// Whether some store may bypass the cache.
  bool streams() const;
  /// What a launch's schedule says of the fused loops, if there are any.
  std::string loops_text() const;

  Tiling tiling;
  std::vector<Slot> slots;
  std::vector<Walk> walks;
  Section setup;  // The same for every tile.
  std::vector<Section> kept;
  std::vector<Section> sweeps;
  std::vector<StageMove> stage_loads;  // Before each block.
  std::vector<StageMove> stage_stores;
  std::vector<Fusion> fusions;
  std::vector<Total> totals;
  /// Whether all the work on a tile is one fused loop, from memory to memory.
  bool is_one_loop = false;
  int64_t register_bytes = 0;
  double element_cycles = 0;  // A rough cost of one position of the space.
};

}  // namespace onnxfuse::backend::cpu
