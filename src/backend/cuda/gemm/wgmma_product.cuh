// A product on compute capability 9.0. Each block stays on its multiprocessor and takes one task
// after another. Its last warps load, and the warpgroups before them multiply: together on one
// tile, or in turns, so that one's epilogue runs while the other's products do.
//
// Given, besides what finish.cuh and bulk_loaders.cuh take: `kWarpgroups`, `kTakesTurns`,
// `kStages`, `kSharedBytes`, `kThreads`, `kGathersWindows`, `kIsCoded`, `multiply_transposed`, and
// `kHasWeights` if the right operand is constant.

constexpr int kTileWarpgroups = kTakesTurns ? 1 : kWarpgroups;
constexpr bool kThreadsLoad = kGathersWindows || kIsCoded;

using LeftLoader =
    Choice<kGathersWindows, WindowLoader,
           Choice<(kWindowAxes > 0), BulkWindowLoader, BulkLoader<true>>::Type>::Type;
using RightLoader = Choice<kIsCoded, CodeLoader<kCodedAhead>, BulkLoader<false>>::Type;
using LeftSource = Choice<kGathersWindows, const u8*, TensorMap>::Type;
using RightSource = Choice<kIsCoded, const u8*, TensorMap>::Type;

DEVICE const TensorMap& source_of(const TensorMap& array, const u8*) { return array; }
DEVICE Source source_of(const u8* data, const u8* extra) { return {data, extra}; }

struct Shared {
  Pipeline<Stage, kStages> ring;
  Staging staging[4 * kWarpgroups];
};
static_assert(sizeof(Shared) == kSharedBytes);

// A place in the ring. A step of a small tile is too short to divide in.
struct Cursor {
  u32 stage = 0;
  u32 lap = 0;

  DEVICE void advance() {
    if (++stage == kStages) stage = 0, ++lap;
  }
  DEVICE void skip(u32 steps) {
    lap += (stage + steps) / kStages;
    stage = (stage + steps) % kStages;
  }
};

// Those of a step's copies that one thread starts, and those that all do.
template <typename Loader, typename Tile>
DEVICE void load_in_bulk(Loader& loader, Tile& tile, const ProductSizes& sizes, int step,
                         Barrier& filled) {
  if constexpr (requires { loader.load(tile, sizes, step, filled); })
    loader.load(tile, sizes, step, filled);
}

template <typename Loader, typename Tile>
DEVICE void load_together(Loader& loader, Tile& tile, const ProductSizes& sizes, int step,
                          int slot) {
  if constexpr (requires { loader.load(tile, sizes, step, slot); })
    loader.load(tile, sizes, step, slot);
}

DEVICE void load_tasks(Pipeline<Stage, kStages>& ring, const LeftSource& left_source,
                       const RightSource& right_source, const u8* extra, const ProductSizes& sizes,
                       bool is_first_warp) {
  const u32 bulk_bytes =
      (kGathersWindows ? 0 : sizes.copied_rows * kStepBytes) + (kIsCoded ? 0 : sizeof Stage::right);
  Cursor at;
#pragma unroll 1
  for (u32 number = blockIdx.x; number < sizes.tasks; number += gridDim.x) {
    const Task task(sizes, number);
    LeftLoader left(source_of(left_source, extra), sizes, task);
    RightLoader right(source_of(right_source, extra), sizes, task);
    const auto load_step = [&](int step, int slot) {
      Stage& stage = ring.tiles[at.stage];
      Barrier& filled = ring.filled[at.stage];
      ring.drained[at.stage].await_phase(at.lap + 1);
      at.advance();
      if (!kThreadsLoad || (is_first_warp && is_elected())) {
        filled.arrive_ahead_of(bulk_bytes);
        load_in_bulk(left, stage.left, sizes, step, filled);
        load_in_bulk(right, stage.right, sizes, step, filled);
      }
      load_together(left, stage.left, sizes, step, slot);
      load_together(right, stage.right, sizes, step, slot);
      if (kGathersWindows) filled.arrive_after_fetches();
      if (kIsCoded) show_to_products(), filled.arrive();
    };
#pragma unroll 1
    for (int step = task.first_step; step < task.end_step; step += RightLoader::kAhead) {
      EACH(slot, RightLoader::kAhead) {
        if (slot == 0 || step + slot < task.end_step) load_step(step + slot, slot);
      }
    }
  }
  // Fetches must land before their threads end.
  if (kGathersWindows) {
#pragma unroll 1
    for (int i = 0; i < kStages; ++i, at.advance()) ring.drained[at.stage].await_phase(at.lap + 1);
  }
}

// The kernel before this one is still running, and weights do not depend on it.
template <typename Source>
DEVICE void prefetch_weights(const Source& weights, const ProductSizes& sizes) {
  constexpr int kEarlySteps = 8;
  if constexpr (kHasWeights && kSame<Source, TensorMap>) {
    const Task task(sizes, blockIdx.x);
    if (task.row > 0) return;
    const BulkLoader<false> loader(weights, sizes, task);
#pragma unroll 1
    for (int step = task.first_step; step < Min(task.end_step, task.first_step + kEarlySteps);
         ++step)
      loader.prefetch(step);
  }
}

// Of the part of a step that one `wgmma` takes, given the tile of the first stage.
template <bool kIsTransposed, int kLines>
DEVICE u64 describe(const StepTile<kLines>& first, u32 stage, int line, int part) {
  using Swizzled = Choice<kIsTransposed, SwizzledTile<kStripColumns, kLines>,
                          SwizzledTile<kLines, kStripColumns>>::Type;
  return reinterpret_cast<const Swizzled&>(first).from(
      kIsTransposed ? 16 * part : 0, kIsTransposed ? 0 : 16 * part,
      stage * (sizeof(Stage) / 16) + line * kStepWords);
}

DEVICE void release(Barrier& drained) {
  if (is_elected()) drained.arrive();
}

DEVICE void multiply_tasks(Shared& shared, const Epilogue& epilogue, Word<16>* partials,
                           const ProductSizes& sizes, u32 warp) {
  Pipeline<Stage, kStages>& ring = shared.ring;
  const int warpgroup = kWarpgroups > 1 ? warp / 4 : 0;
  const Turns<kWarpgroups, kTakesTurns> turns{warpgroup};
  const int first_row = kTakesTurns ? 0 : warpgroup * kBands * kWarpgroupRows;
  const u32 stride = gridDim.x;
  Cursor at;
  if (kTakesTurns) at.skip(warpgroup * sizes.steps);
#pragma unroll 1
  for (u32 number = blockIdx.x + (kTakesTurns ? warpgroup * stride : 0); number < sizes.tasks;
       number += kTakesTurns ? kWarpgroups * stride : stride) {
    const Task task(sizes, number);
    const Finisher<kWarpgroupRows> finisher{epilogue, sizes, task,
                                            i32(task.row + first_row + warp % 4 * 16)};
    Totals totals;
    if (number >= stride) turns.await();
    const auto start_step = [&](Totals& totals, bool adds) {
      ring.filled[at.stage].await_phase(at.lap);
      EACH(band, kBands) pin(totals[band]);
      begin_products();
      EACH(part, 4) EACH(band, kBands) {
        multiply_transposed(totals[band],
                            describe<kLeftIsTransposed>(ring.tiles[0].left, at.stage,
                                                        first_row + band * kWarpgroupRows, part),
                            describe<kRightIsTransposed>(ring.tiles[0].right, at.stage, 0, part),
                            part > 0 || adds);
      }
      end_products();
    };
    start_step(totals, false);
    if constexpr (kIsFloat8<Left>) await_products<0>(totals[0]);
#pragma unroll 1
    for (int left = task.end_step - task.first_step - 1; left > 0; --left) {
      const u32 behind = at.stage;
      at.advance();
      if constexpr (kIsFloat8<Left>) {
        static_assert(!kIsFloat8<Left> || kBands == 1);
        release(ring.drained[behind]);
        Totals part;
        start_step(part, false);
        await_products<0>(part[0]);
        EACH(j, kColumns / 8) EACH(row, 2) EACH(i, 2) totals[0][j][row][i] += part[0][j][row][i];
      } else {
        start_step(totals, true);
        await_products<1>(totals[0]);
        release(ring.drained[behind]);
      }
    }
    if (number + stride < sizes.tasks) turns.pass_on();
    EACH(band, kBands) await_products<0>(totals[band]);
    release(ring.drained[at.stage]);
    at.advance();
    finisher.finish(totals, shared.staging[warp], partials, task.tile * 4 * kTileWarpgroups + warp);
    if (kTakesTurns) at.skip((kWarpgroups - 1) * sizes.steps);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, kWarpgroups == 1 ? 2 : 1)
    wgmma_product(const __grid_constant__ LeftSource left,
                  const __grid_constant__ RightSource right, const u8* extra, Word<16>* partials,
                  const __grid_constant__ ProductSizes sizes, EPILOGUE_PARAMETERS) {
  extern __shared__ Shared memory[];
  // From one lane, so that the compiler knows that the warp agrees, and keeps what it has.
  const u32 warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  Shared& shared =
      *static_cast<Shared*>(__cvta_shared_to_generic(__shfl_sync(~0U, shared_address(memory), 0)));
  if (warp == 0 && is_elected())
    shared.ring.open(4 * kTileWarpgroups, kThreadsLoad ? 1 + kLoaders : 1);
  if (warp == 4 * kWarpgroups && is_elected()) {
    prefetch_descriptor(left);
    prefetch_descriptor(right);
  }
  __syncthreads();
  if (warp == 0 && is_elected()) prefetch_weights(right, sizes);
  await_predecessor();

  constexpr int kLoadingRegisters = kThreadsLoad ? 104 : 40;
  if (warp >= 4 * kWarpgroups) {
    if constexpr (kWarpgroups > 1) give_up_registers<kLoadingRegisters>();
    const bool is_first = warp == 4 * kWarpgroups;
    if (kThreadsLoad || (is_first && is_elected()))
      load_tasks(shared.ring, left, right, extra, sizes, is_first);
  } else {
    if constexpr (kWarpgroups > 1) take_up_registers<kWarpgroups, kLoadingRegisters>();
    multiply_tasks(shared, {EPILOGUE_ARGUMENTS}, partials, sizes, warp);
  }
}
