// How a kernel's space is dealt out to threads.
//
// The axes form two sides, each flattened to one index: the swept side, along which a thread loops
// and reductions run, and the kept side. A thread holds a small patch of both in registers. Every
// schedule is a choice of patch and of threads, in one of four families:
//
// - flat: everything is swept, by as many blocks as it takes.
// - transposing: the sides are the two axes that are contiguous, and a patch is a square. Where
//   that is no whole number of words, a block's tile is staged in shared memory instead.
// - rows: neighbouring threads run along the swept side, as part of a warp, a block or a cluster.
// - columns: neighbouring threads run along the kept side.
//
// Short rows or columns whose results lie in another order are *crossed*: a block's kept positions
// then make a tile, and their results are staged.
//
// Rows and columns may be split: several blocks then share a sweep, and those that finish last
// combine their partial results.
#pragma once

#include <compare>
#include <optional>

#include "backend/cuda/codegen/traffic.h"
#include "backend/cuda/driver/gpu.h"
#include "backend/space.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {

struct Side {
  std::vector<int> axes;        // Outermost first.
  int width = 1;                // Positions in a thread's patch.
  int lanes = 1;                // Threads of a block.
  bool is_ragged = false;       // Whether `width` may not divide the size.
  bool is_interleaved = false;  // Whether a patch's positions lie `lanes` apart, not side by side.

  /// The extent of the innermost stretch, if `width` does not divide it and its last patch
  /// therefore overlaps the one before. Else 0.
  int64_t overlapped = 0;

  /// `size`, with the positions that are met twice counted twice.
  int64_t padded(int64_t size) const {
    return overlapped == 0 ? size : size / overlapped * round_up(overlapped, width);
  }

  auto operator<=>(const Side&) const = default;
};

/// The kept side as a matrix, whose first `axes_down` count its rows. Each block has a tile of it.
struct KeptTile {
  int axes_down = 0;
  int height = 1;
  int width = 1;
  int swath = 1;  // Neighbouring blocks go across so many tiles, and then down.

  auto operator<=>(const KeptTile&) const = default;
};

struct Schedule {
  enum class Sharing : uint8_t { None, Independent, Split, Cluster };

  Side kept;
  Side swept;
  bool kept_is_fastest = false;   // Among neighbouring threads.
  bool has_square_warps = false;  // 4 kept lanes by 8 swept, so that both sides take whole sectors.
  bool has_few_parts = false;     // Which then run side by side, whichever lanes are fastest.
  int unroll = 1;                 // Patches that a thread loads before it uses any.

  /// Whether the threads hold the whole swept side at once, so that later passes read nothing
  /// again.
  bool is_resident = false;

  /// The blocks that should fit on a multiprocessor, which bounds the registers of each. Or 0.
  int occupancy = 0;

  /// How blocks share a sweep. `Independent` is for kernels without reductions.
  Sharing sharing = Sharing::None;
  int cluster = 1;

  /// Whether independent blocks start from the end.
  bool goes_backwards = false;

  /// Neighbouring blocks work at the same place in each slice of so many leading swept axes.
  int interleaved_axes = 0;

  /// The access, if any, to whose alignment each row's first few positions are peeled off.
  int peeled = -1;

  /// The accesses that a block loads along the swept side, and deals out through shared memory.
  std::vector<int> staged;

  /// If present, what is staged is instead a store, which goes down the tile.
  std::optional<KeptTile> tile;

  bool kept_blocks_are_fastest() const { return kept_is_fastest && !has_few_parts; }
  int threads() const { return kept.lanes * swept.lanes; }
  auto operator<=>(const Schedule&) const = default;
};

/// The results of a longer one are too few for their order to matter much.
inline constexpr int64_t kLongestCrossedReduction = 64;

/// A schedule, and the blocks that share each sweep.
struct Scheduled {
  Schedule schedule;
  int64_t parts;
};

/// Depends on sizes and strides but not on addresses, which must not change the order of a sum.
Scheduled choose_schedule(const Kernel& kernel, const Space& space, const GpuTraits& gpu);

std::string describe(const Scheduled& scheduled, bool has_reduction);

}  // namespace onnxfuse::backend::cuda
