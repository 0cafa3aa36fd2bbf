// From a warp's totals to memory: the sum over splits of the depth, and then the epilogue.
//
// Given, besides what loaders.cuh takes: `Epilogue`, with its `Product`, `kRun`,
// `kRunsGoDown` and `kIsPeeled`; `Total`; `kMaySplit`; and `kBands`, the bands of 16 rows that a
// warp has.

using Totals = Total[kBands][kColumns / 8][2][2];

// Posts the totals of one split. The warp that is last to do so for its `slot` gets the sum of all,
// in their order, and true.
DEVICE bool gather_splits(Totals& totals, Word<16>* partials, Control* control, u32 slot, u32 split,
                          u32 splits) {
  constexpr int kGroups = kColumns / 8, kWords = kBands * kGroups;
  partials += u64{slot} * splits * kWords * 32 + threadIdx.x % 32;
  EACH(i, kWords) {
    partials[(split * kWords + i) * 32] = bitcast<Word<16>>(Pack<Total, 4>{
        totals[i / kGroups][i % kGroups][0][0], totals[i / kGroups][i % kGroups][0][1],
        totals[i / kGroups][i % kGroups][1][0], totals[i / kGroups][i % kGroups][1][1]});
  }
  __syncwarp();
  u32 ticket = 0;
  if (threadIdx.x % 32 == 0) {
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(ticket)
                 : "l"(control->tickets + slot), "r"(splits - 1)
                 : "memory");
  }
  __syncwarp();
  if (__shfl_sync(~0U, ticket, 0) != splits - 1) return false;
  EACH(i, kWords) EACH(j, 4) totals[i / kGroups][i % kGroups][j / 2][j % 2] = 0;
#pragma unroll(kWords <= 8 ? 2 : 1)
  for (u32 other = 0; other < splits; ++other) {
    EACH(i, kWords) {
      Word<16> word;
      auto& to = word.parts;
      asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                   : "l"(partials + (other * kWords + i) * 32));
      EACH(j, 4) totals[i / kGroups][i % kGroups][j / 2][j % 2] += bitcast<Total>(to[j]);
    }
  }
  return true;
}

// Tensor cores leave each lane two neighbouring columns. A piece of a band goes through here, so
// that a lane gets a run of them and the epilogue's code stands once.
struct alignas(16) Staging {
  static constexpr int kMostColumns = (kStagingBytes / 16 - 16) / sizeof(Product) / kPanels;
  static constexpr int kWholeColumns = kPanelColumns & -kPanelColumns;
  static constexpr int kPieceColumns = kWholeColumns < kMostColumns ? kWholeColumns : kMostColumns;

  Product at[16][kStagingBytes / 16 / sizeof(Product)];

  DEVICE void put(const Total (&band)[kColumns / 8][2][2], int first_column, Pack<i32, 2> shifts) {
    const u32 lane = threadIdx.x % 32;
    const u32 address = shared_address(&at[lane / 4][lane % 4 * 2]);
    EACH(panel, kPanels) EACH(group, kPieceColumns / 8) EACH(side, 2) {
      const Total* pair = band[(panel * kPanelColumns + first_column) / 8 + group][side];
      const u32 to = address + 8 * side * sizeof at[0] +
                     (shifts.at[side] + panel * kPieceColumns + 8 * group) * sizeof(Product);
      if constexpr (kIsPeeled) {
        EACH(i, 2)
        static_cast<Product*>(__cvta_shared_to_generic(to))[i] = narrow<Product>(pair[i]);
      } else if constexpr (kIsHalf<Product>) {
        asm volatile("st.shared.u32 [%0], %1;" ::"r"(to),
                     "r"(narrow_pair<Product>(pair[0], pair[1]))
                     : "memory");
      } else {
        asm volatile("st.shared.v2.u32 [%0], {%1, %2};" ::"r"(to), "r"(bitcast<u32>(pair[0])),
                     "r"(bitcast<u32>(pair[1]))
                     : "memory");
      }
    }
  }
};

// The rows of a task that one warp finishes: a band from `row`, and one every `kBandStep` after it.
template <int kBandStep>
struct Finisher {
  const Epilogue& epilogue;
  const ProductSizes& sizes;
  const Task& task;
  i32 row;

  // The matrices of a matmul lie below each other, and the groups of a convolution side by side.
  template <int kCount = kRun>
  DEVICE Position position(i32 row, i32 column) const {
    return {u32(Min(row, sizes.rows - 1) + (kWindowAxes > 0 ? 0 : task.matrix * sizes.rows)),
            u32(Min(column, sizes.columns - kCount) +
                (kWindowAxes > 0 ? task.matrix * sizes.columns : 0))};
  }

  // A peeled row is moved along in staging, so that its runs there are whole words of the result.
  struct Piece {
    i32 row, column;
    i32 own_shift;  // Of the row `lane % 16`.

    DEVICE i32 shift(i32 row) const { return kIsPeeled ? __shfl_sync(~0U, own_shift, row) : 0; }
  };

  // Within a piece.
  struct Run {
    i32 row, column;
    i32 staged_column;
    bool exists;
  };

  // The loads of a batch are in flight together.
  template <int kCount, int kBatch>
  DEVICE void finish_batch(const Staging& staging, Piece piece, const Run (&runs)[kBatch]) const {
    const auto position_of = [&](Run run) {
      return position<kCount>(piece.row + run.row, piece.column + run.column);
    };
    Epilogue::LoadsOf<kCount> loads[kBatch];
    EACH(i, kBatch) loads[i] = epilogue.fetch<kCount>(position_of(runs[i]));
    EACH(i, kBatch) {
      const Run run = runs[i];
      Pack<Product, kCount> products[kPanels];
      EACH(panel, kPanels) {
        products[panel] = read<kCount, (sizeof products[0] < 16 ? sizeof products[0] : 16)>(
            &staging.at[run.row][panel * Staging::kPieceColumns + run.staged_column]);
      }
      epilogue.finish(position_of(run), products, loads[i],
                      run.exists && piece.row + run.row < sizes.rows &&
                          piece.column + run.column + (kIsPeeled ? kCount - 1 : 0) < sizes.columns);
    }
  }

  DEVICE void finish_runs(const Staging& staging, Piece piece) const {
    constexpr int kRowRuns = Staging::kPieceColumns / kRun, kOwnRuns = (16 * kRowRuns + 31) / 32;
    constexpr int kMostBatch = sizeof(Epilogue::Loads) > 64 ? 2 : kRun > 2 ? 4 : 8;
    constexpr int kBatch = kOwnRuns < kMostBatch ? kOwnRuns : kMostBatch;
#pragma unroll 1
    for (u32 first = 0; first < kOwnRuns; first += kBatch) {
      const u32 lane = threadIdx.x % 32;
      Run runs[kBatch];
      EACH(i, kBatch) {
        const i32 row = kRunsGoDown      ? lane % 16
                        : kRowRuns <= 32 ? lane / kRowRuns + (first + i) * (32 / kRowRuns)
                                         : (first + i) * 32 / kRowRuns;
        const i32 column = kRun * (kRunsGoDown      ? lane / 16 + 2 * (first + i)
                                   : kRowRuns <= 32 ? lane % kRowRuns
                                                    : lane + (first + i) * 32 % kRowRuns);
        runs[i] = {row, kIsPeeled ? Max(column - piece.shift(row), 0) : column, column,
                   !kIsPeeled || column > 0};
      }
      finish_batch<kRun>(staging, piece, runs);
    }
  }

  // What lies before a peeled row's second run, and after its last whole one. In a whole piece,
  // that is one run's worth.
  DEVICE void finish_edges(const Staging& staging, Piece piece) const {
    constexpr int kBatch = (16 * kRun + 31) / 32;
    const i32 count = Min(sizes.columns - piece.column, Staging::kPieceColumns);
#pragma unroll 1
    for (i32 first = 0; first < (count < Staging::kPieceColumns ? 2 : 1) * kRun; first += kRun) {
      Run runs[kBatch];
      EACH(i, kBatch) {
        const i32 row = (threadIdx.x % 32 + 32 * i) / kRun, edge = first + threadIdx.x % kRun;
        const i32 shift = piece.shift(row), head = kRun - shift;
        const i32 column = edge < head ? edge : edge + (count - head) / kRun * kRun;
        runs[i] = {row, column, Min(column, count - 1) + shift, column < count};
      }
      finish_batch<1>(staging, piece, runs);
    }
  }

  // `slot` numbers the warp among those of all tiles.
  DEVICE void finish(Totals& totals, Staging& staging, Word<16>* partials, u32 slot) const {
    constexpr int kPieces = kPanelColumns / Staging::kPieceColumns;
    if (row >= sizes.rows) return;
    if (kMaySplit && sizes.splits > 1 &&
        !gather_splits(totals, partials, epilogue.control, slot, task.split, sizes.splits))
      return;
#pragma unroll 1
    for (u32 number = 0; number < kBands * kPieces; ++number) {
      const u32 lane = threadIdx.x % 32;
      Piece piece{i32(row + number / kPieces * kBandStep),
                  i32(task.column + number % kPieces * Staging::kPieceColumns)};
      if (piece.row >= sizes.rows || piece.column >= sizes.columns) continue;
      piece.own_shift = epilogue.misalignment(position(piece.row + lane % 16, 0));
      const Pack<i32, 2> shifts{piece.shift(lane / 4), piece.shift(lane / 4 + 8)};
      EACH(known, kBands * kPieces) {
        if (known == number)
          staging.put(totals[known / kPieces], known % kPieces * Staging::kPieceColumns, shifts);
      }
      __syncwarp();
      finish_runs(staging, piece);
      if constexpr (kIsPeeled) finish_edges(staging, piece);
      __syncwarp();
    }
    epilogue.post();
  }
};
