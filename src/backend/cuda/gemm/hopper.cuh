// The parts of a main loop on compute capability 9.0. One thread streams tiles of halves into
// shared memory with bulk copies, while warpgroups of four warps multiply them asynchronously.

constexpr int kWarpgroupThreads = 128;
constexpr int kWarpgroupRows = 64;

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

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
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  // How a product is told of the part that starts at a multiple of 8 rows and of 16 columns.
  DEVICE u64 from(int row, int column) const {
    constexpr u64 kSwizzled = u64{1} << 62, kStripStep = sizeof at[0] / 16, kEightRowsStep = 64;
    const u32 offset = column / kStripColumns * sizeof at[0] + row * sizeof at[0][0] +
                       column % kStripColumns * sizeof(u16);
    const u32 start = shared_address(this) / 16 % (1 << 14) + offset / 16;
    return kSwizzled | kEightRowsStep << 32 | static_cast<u32>(kStripStep << 16) + start;
  }
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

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
  DEVICE void open(int reading_warps) {
    EACH(stage, kStages) {
      filled[stage].expect_threads(1);
      drained[stage].expect_threads(reading_warps);
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  // One thread calls this, for a turn whose copies will bring that many bytes.
  DEVICE void announce(u32 turn, Label label, u32 bytes) {
    const u32 stage = turn % kStages;
    drained[stage].await_phase(turn / kStages + 1);  // The phase before the first counts as ended.
    if (!kSame<Label, NoLabel>) labels[stage] = label;
    filled[stage].arrive_ahead_of(bytes);
  }

  // One thread calls this. What lies beyond the array arrives as zeros.
  DEVICE void fill(u32 turn, const TensorMap& array, int batch, int matrix, int row,
                   Label label = {}) {
    const u32 stage = turn % kStages;
    announce(turn, label, sizeof(Tile));
    EACH(strip, Tile::kStrips) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
          "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(tiles[stage].at[strip])),
          "l"(&array), "r"(strip * kStripColumns), "r"(row), "r"(matrix), "r"(batch),
          "r"(shared_address(filled + stage))
          : "memory");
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

// Brackets a batch of products, which then runs in the background.
DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Keeps the compiler from moving the uses of these registers across this point.
template <int kCount>
DEVICE void pin(f32 (&totals)[kCount][2][2]) {
  EACH(j, kCount) EACH(row, 2) EACH(i, 2) asm volatile("" : "+f"(totals[j][row][i])::"memory");
}

// Waits for all but the last `kLeft` batches, and so for `totals`.
template <int kLeft, int kCount>
DEVICE void await_products(f32 (&totals)[kCount][2][2]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
  pin(totals);
}

// The warpgroup that copies gives its registers to the `kWarpgroups` that multiply.
template <int kWarpgroups>
constexpr int kCopyingRegisters = kWarpgroups == 2 ? 40 : 32;

template <int kWarpgroups>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCopyingRegisters<kWarpgroups>));
}

template <int kWarpgroups>
DEVICE void take_up_registers() {
  constexpr int kAtEntry = 512 / (kWarpgroups + 1) / 8 * 8 * (kWarpgroups + 1);
  constexpr int kEach = (kAtEntry - kCopyingRegisters<kWarpgroups>) / kWarpgroups / 8 * 8;
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kEach));
}
