// The parts of a main loop on compute capability 9.0. One thread streams tiles of halves into
// shared memory with bulk copies, while warpgroups of four warps multiply them asynchronously.

constexpr int kWarpgroupThreads = 128;
constexpr int kWarpgroupRows = 64;

// Products and bulk copies see what threads wrote to shared memory only after this.
DEVICE void show_to_products() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// True for one lane, in a way that lets the assembler use the warp's scalar registers.
DEVICE bool is_elected() {
  u32 result;
  asm volatile("{\n.reg .pred own;\nelect.sync _|own, -1;\nselp.u32 %0, 1, 0, own;\n}"
               : "=r"(result));
  return result;
}

// Ends a phase when its threads, and the bytes that they announced, have all arrived.
struct Barrier {
  u64 state;

  DEVICE void expect_threads(int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(count)
                 : "memory");
  }

  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  DEVICE void arrive_after_fetches() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
                 : "memory");
  }

  DEVICE void arrive_ahead_of(u32 bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  DEVICE void await_phase(u32 phase) {
    asm volatile(
        "{\n.reg .pred ended;\nagain:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n@!ended bra again;\n}" ::"r"(
            shared_address(this)),
        "r"(phase % 2)
        : "memory");
  }
};

// A matrix in strips that are 128 bytes wide. Copies and products both shuffle the 16-byte words of
// each row by its place among eight, which spreads a column over all the banks.
template <int kRows, int kColumns>
struct alignas(1024) SwizzledTile {
  static constexpr int kStrips = (kColumns + kStripColumns - 1) / kStripColumns;

  u16 at[kStrips][kRows][kStripColumns];

  // The `threads` that call this need a barrier before any product reads the zeros.
  DEVICE void clear_rows_from(int row, int thread, int threads) {
    constexpr int kRowWords = sizeof at[0][0] / 16;
    EACH(strip, kStrips) {
      for (int word = row * kRowWords + thread; word < kRows * kRowWords; word += threads)
        reinterpret_cast<Word<16>*>(at[strip])[word] = {};
    }
    show_to_products();
  }

  // How a product is told of the part that starts at a multiple of 8 rows and of 16 columns.
  // It may be the same part of a tile that lies `words` further on.
  DEVICE u64 from(int row, int column, u32 words = 0) const {
    constexpr u32 kSwizzled = 1 << 30, kStripStep = sizeof at[0] / 16, kEightRowsStep = 64;
    const u32 offset = column / kStripColumns * sizeof at[0] + row * sizeof at[0][0] +
                       column % kStripColumns * sizeof(u16);
    const u32 start = shared_address(this) / 16 % (1 << 14) + offset / 16 + words;
    u64 descriptor;
    asm("mov.b64 %0, {%1, %2};"
        : "=l"(descriptor)
        : "r"((kStripStep << 16) + start), "n"(kSwizzled | kEightRowsStep));
    return descriptor;
  }
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// Where a copy starts in an array, innermost axis first.
struct Corner {
  i32 column, row, matrix, batch;
};

#define CORNER(at) "r"(at.column), "r"(at.row), "r"(at.matrix), "r"(at.batch)

// One thread calls each of these. What lies beyond the array arrives as zeros.
DEVICE void copy_in_bulk(void* to, const TensorMap& array, Corner at, Barrier& filled) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
      "l"(&array), CORNER(at), "r"(shared_address(&filled))
      : "memory");
}

// Only as far as the L2 cache.
DEVICE void prefetch_in_bulk(const TensorMap& array, Corner at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&array),
               CORNER(at));
}

// One tap of consecutive windows of an image, from the window whose corner is `at`.
DEVICE void copy_windows(void* to, const TensorMap& image, Corner at, u16 across, u16 down,
                         Barrier& filled) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};" ::"r"(shared_address(to)),
      "l"(&image), CORNER(at), "r"(shared_address(&filled)), "h"(across), "h"(down)
      : "memory");
}

DEVICE void prefetch_descriptor(const TensorMap& array) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&array));
}
DEVICE void prefetch_descriptor(const void*) {}

struct NoLabel {};

// A ring of tiles. Each side counts the tiles that have passed, and names one by its `turn`. A
// label tells the readers what they are given, so only the copying side has to decide it.
template <typename Tile, int kStages, typename Label = NoLabel>
struct Pipeline {
  Tile tiles[kStages];
  Barrier filled[kStages];
  Barrier drained[kStages];
  Label labels[kStages];

  // One thread calls this, before a barrier of the whole block.
  DEVICE void open(int reading_warps, int writers = 1) {
    EACH(stage, kStages) {
      filled[stage].expect_threads(writers);
      drained[stage].expect_threads(reading_warps);
    }
    show_to_products();
  }

  // One thread calls this, for a turn whose copies will bring that many bytes.
  DEVICE void announce(u32 turn, Label label, u32 bytes) {
    const u32 stage = turn % kStages;
    drained[stage].await_phase(turn / kStages + 1);  // The phase before the first counts as ended.
    if (!kSame<Label, NoLabel>) labels[stage] = label;
    filled[stage].arrive_ahead_of(bytes);
  }

  // One thread calls this.
  DEVICE void fill(u32 turn, const TensorMap& array, int batch, int matrix, int row,
                   Label label = {}) {
    const u32 stage = turn % kStages;
    announce(turn, label, sizeof(Tile));
    EACH(strip, Tile::kStrips) {
      copy_in_bulk(tiles[stage].at[strip], array, {strip * kStripColumns, row, matrix, batch},
                   filled[stage]);
    }
  }

  // A whole warp calls this. The lane that will release the stage reads for all of them.
  DEVICE Label label(u32 turn) const {
    Pack<u32, sizeof(Label) / 4> words = {};
    if (threadIdx.x % 32 == 0) words = bitcast<decltype(words)>(labels[turn % kStages]);
    EACH(i, sizeof(Label) / 4) words.at[i] = __shfl_sync(~0U, words.at[i], 0);
    return bitcast<Label>(words);
  }

  DEVICE Tile& await(u32 turn) {
    filled[turn % kStages].await_phase(turn / kStages);
    return tiles[turn % kStages];
  }

  // Each reading warp calls this, once its products of the tile are complete.
  DEVICE void release(u32 turn) {
    if (threadIdx.x % 32 == 0) drained[turn % kStages].arrive();
  }
};

// Warpgroups issue their products in turn, so that one's other work runs while another's products
// do.
template <int kWarpgroups, bool kAreTaken>
struct Turns {
  int own;

  DEVICE void await() const {
    if (kAreTaken) asm volatile("bar.sync %0, %1;" ::"r"(own + 1), "n"(2 * kWarpgroupThreads));
  }
  DEVICE void pass_on() const {
    if (kAreTaken)
      asm volatile("bar.arrive %0, %1;" ::"r"((own + 1) % kWarpgroups + 1),
                   "n"(2 * kWarpgroupThreads));
  }
};

// Brackets a batch of products, which then runs in the background.
DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Keeps the compiler from moving the uses of these registers across this point.
template <int kCount>
DEVICE void pin(f32 (&totals)[kCount][2][2]) {
  EACH(j, kCount) EACH(row, 2) EACH(i, 2) asm volatile("" : "+f"(totals[j][row][i])::"memory");
}

template <int kCount>
DEVICE void pin(i32 (&totals)[kCount][2][2]) {
  EACH(j, kCount) EACH(row, 2) EACH(i, 2) asm volatile("" : "+r"(totals[j][row][i])::"memory");
}

// Waits for all but the last `kLeft` batches, and so for `totals`.
template <int kLeft, typename Total, int kCount>
DEVICE void await_products(Total (&totals)[kCount][2][2]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
  pin(totals);
}

// The warpgroup that copies keeps `kKept` registers, and the `kWarpgroups` that multiply share the
// rest.
template <int kKept>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kKept));
}

template <int kWarpgroups, int kKept>
DEVICE void take_up_registers() {
  constexpr int kAtEntry = 512 / (kWarpgroups + 1) / 8 * 8 * (kWarpgroups + 1);
  constexpr int kEach = (kAtEntry - kKept) / kWarpgroups / 8 * 8;
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kEach));
}
