// The two matrix products of attention, for the queries of one warp.
//
// Given, besides what scores.cuh takes: `kDepth` and `kWidth`, the sizes of a key and a
// value, padded to multiples of 16. Before compute capability 8.0, the same fragments are
// computed with plain arithmetic.

// Rows in shared memory. The padding spreads each column over all the banks.
template <int kRows, int kColumns>
struct alignas(16) Tile {
  T at[kRows][kColumns + 16 / sizeof(T)];

  template <int kCount>
  DEVICE const Tile<kCount, kColumns>& from(int row) const {
    return reinterpret_cast<const Tile<kCount, kColumns>&>(at[row]);
  }
};

constexpr int kWarpRows = 16 * kBands;
constexpr bool kUsesTensorCores = __CUDA_ARCH__ >= 800;

// Adds each band's 16 x 16 matrix, times another, to two neighbouring groups of 8 columns.
template <typename Half>
DEVICE void multiply_add(f32 (*totals)[kOwnRows][2], const Pack<u32, 4> (&bands)[kBands],
                         Pack<u32, 4> b) {
  EACH(band, kBands) EACH(i, 2) {
    multiply_fragments<Half>(totals[i][2 * band], totals[i][2 * band + 1], bands[band], b.at[2 * i],
                             b.at[2 * i + 1]);
  }
}

template <int kCount>
DEVICE Pack<f32, kCount> read_shared(const T* from) {
  const auto stored =
      bitcast<Pack<T, kCount>>(*reinterpret_cast<const Word<kCount * sizeof(T)>*>(from));
  Pack<f32, kCount> wide;
  EACH(i, kCount) wide.at[i] = widen(stored.at[i]);
  return wide;
}

template <typename Stored = T>
DEVICE Fragment<kKeys> times_keys(const Tile<kWarpRows, kDepth>& queries,
                                  const Tile<kKeys, kDepth>& keys) {
  const int lane = threadIdx.x % 32;
  Fragment<kKeys> products = {};
  if constexpr (kUsesTensorCores && kIsHalf<Stored>) {
    EACH(step, kDepth / 16) {
      Pack<u32, 4> a[kBands];
      EACH(band, kBands) {
        a[band] =
            load_matrices<false>(&queries.at[16 * band + lane % 16][16 * step + lane / 16 * 8]);
      }
      EACH(j, kKeys / 16) {
        const T* row = &keys.at[16 * j + lane % 8 + lane / 16 * 8][16 * step + lane / 8 % 2 * 8];
        multiply_add<Stored>(products.at + 2 * j, a, load_matrices<false>(row));
      }
    }
  } else if constexpr (kUsesTensorCores) {
    SplitSums sums[kKeys / 8] = {};
#pragma unroll 2
    for (int step = 0; step < kDepth; step += 8) {
      const SplitRows a(load_matrices<false>(&queries.at[lane % 16][step + lane / 16 * 4]));
      EACH(j, kKeys / 16) {
        const T* row = &keys.at[16 * j + lane % 8 + lane / 16 * 8][step + lane / 8 % 2 * 4];
        const auto b = bitcast<Pack<f32, 4>>(load_matrices<false>(row));
        EACH(i, 2) sums[2 * j + i].add(a, b.at[2 * i], b.at[2 * i + 1]);
      }
    }
    EACH(j, kKeys / 8) EACH(row, 2) EACH(i, 2) products.at[j][row][i] = sums[j].whole(row, i);
  } else {
#pragma unroll 2
    for (int step = 0; step < kDepth; step += 4) {
      Pack<f32, 4> a[kOwnRows];
      EACH(row, kOwnRows) a[row] = read_shared<4>(&queries.at[lane / 4 + 8 * row][step]);
      EACH(j, kKeys / 8) EACH(column, 2) {
        const auto b = read_shared<4>(&keys.at[8 * j + lane % 4 * 2 + column][step]);
        EACH(row, kOwnRows) EACH(i, 4) {
          products.at[j][row][column] = fmaf(a[row].at[i], b.at[i], products.at[j][row][column]);
        }
      }
    }
  }
  return products;
}

template <typename Stored = T>
DEVICE void add_weighted(Fragment<kWidth>& totals, const Fragment<kKeys>& weights,
                         const Tile<kKeys, kWidth>& values) {
  const int lane = threadIdx.x % 32;
  if constexpr (kUsesTensorCores && kIsHalf<Stored>) {
    EACH(step, kKeys / 16) {
      Pack<u32, 4> a[kBands];
      EACH(band, kBands) a[band] = as_operand<Stored>(weights, step, band);
      EACH(j, kWidth / 16) {
        const T* row = &values.at[16 * step + lane % 16][16 * j + lane / 16 * 8];
        multiply_add<Stored>(totals.at + 2 * j, a, load_matrices<true>(row));
      }
    }
  } else if constexpr (kUsesTensorCores) {
    // A lane's two keys are neighbours, which is not the hardware's order, but is so on both sides.
    SplitRows a[kKeys / 8];
    EACH(step, kKeys / 8) {
      const auto& own = weights.at[step];
      a[step] = SplitRows(
          bitcast<Pack<u32, 4>>(Pack<f32, 4>{own[0][0], own[1][0], own[0][1], own[1][1]}));
    }
    EACH(j, kWidth / 8) {
      SplitSums sums = {};
      EACH(step, kKeys / 8) {
        const int key = 8 * step + lane % 4 * 2, column = 8 * j + lane / 4;
        sums.add(a[step], widen(values.at[key][column]), widen(values.at[key + 1][column]));
      }
      EACH(row, 2) EACH(i, 2) totals.at[j][row][i] += sums.whole(row, i);
    }
  } else {
    EACH(step, kKeys / 8) {
#pragma unroll 1
      for (int holder = 0; holder < 4; ++holder) {
        EACH(key, 2) {
          f32 a[kOwnRows];
          EACH(row, kOwnRows) a[row] = __shfl_sync(~0U, weights.at[step][row][key], holder, 4);
          EACH(j, kWidth / 8) {
            const auto b =
                read_shared<2>(&values.at[8 * step + 2 * holder + key][8 * j + lane % 4 * 2]);
            EACH(row, kOwnRows)
            EACH(i, 2) totals.at[j][row][i] = fmaf(a[row], b.at[i], totals.at[j][row][i]);
          }
        }
      }
    }
  }
}
