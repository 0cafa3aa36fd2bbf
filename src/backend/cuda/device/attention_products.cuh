// The two matrix products of attention, for the 16 queries of one warp.
//
// Given: `T`; `kDepth` and `kWidth`, the sizes of a key and a value, padded to multiples of 16; and
// `kKeys`, the keys in a tile. Half types use the tensor cores. Others compute the same fragments
// with plain arithmetic.

// Of a matrix of 16 rows, a thread holds rows `lane / 4` and 8 below it, and in each 8 columns the
// pair at `lane % 4 * 2`.
template <int kColumns>
struct Fragment {
  f32 at[kColumns / 8][2][2];
};

// Rows in shared memory. The padding spreads each column over all the banks.
template <int kRows, int kColumns>
struct alignas(16) Tile {
  T at[kRows][kColumns + 16 / sizeof(T)];
};

constexpr bool kUsesTensorCores = kIsHalf<T> && __CUDA_ARCH__ >= 800;

template <bool kTransposes>
DEVICE Pack<u32, 4> load_matrices(const T* row) {
  Pack<u32, 4> words;
  auto& [a, b, c, d] = words.at;
  const u32 address = __cvta_generic_to_shared(row);
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(address));
  }
  return words;
}

// Adds a 16 x 16 matrix times a 16 x 16 one to two neighbouring groups of 8 columns.
template <typename Half>
DEVICE void multiply_add(f32 (*totals)[2][2], Pack<u32, 4> a, Pack<u32, 4> b) {
#define MULTIPLY_ADD(type)                                                                         \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                       \
      ".f32 "                                                                                      \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
      : "+f"(totals[i][0][0]), "+f"(totals[i][0][1]), "+f"(totals[i][1][0]), "+f"(totals[i][1][1]) \
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[2 * i]),                  \
        "r"(b.at[2 * i + 1]))
  EACH(i, 2) {
    if constexpr (kSame<Half, f16>) {
      MULTIPLY_ADD("f16");
    } else {
      MULTIPLY_ADD("bf16");
    }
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
DEVICE Fragment<kKeys> times_keys(const Tile<16, kDepth>& queries,
                                  const Tile<kKeys, kDepth>& keys) {
  const int lane = threadIdx.x % 32;
  Fragment<kKeys> products = {};
  if constexpr (kUsesTensorCores && kIsHalf<Stored>) {
    EACH(step, kDepth / 16) {
      const auto a = load_matrices<false>(&queries.at[lane % 16][16 * step + lane / 16 * 8]);
      EACH(j, kKeys / 16) {
        const T* row = &keys.at[16 * j + lane % 8 + lane / 16 * 8][16 * step + lane / 8 % 2 * 8];
        multiply_add<Stored>(products.at + 2 * j, a, load_matrices<false>(row));
      }
    }
  } else {
#pragma unroll 2
    for (int step = 0; step < kDepth; step += 4) {
      const Pack<f32, 4> a[] = {read_shared<4>(&queries.at[lane / 4][step]),
                                read_shared<4>(&queries.at[lane / 4 + 8][step])};
      EACH(j, kKeys / 8) EACH(column, 2) {
        const auto b = read_shared<4>(&keys.at[8 * j + lane % 4 * 2 + column][step]);
        EACH(row, 2) EACH(i, 4) {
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
      Pack<u32, 4> a;
      EACH(i, 4) {
        const auto& pair = weights.at[2 * step + i / 2][i % 2];
        a.at[i] = narrow_pair<Stored>(pair[0], pair[1]);
      }
      EACH(j, kWidth / 16) {
        const T* row = &values.at[16 * step + lane % 16][16 * j + lane / 16 * 8];
        multiply_add<Stored>(totals.at + 2 * j, a, load_matrices<true>(row));
      }
    }
  } else {
    EACH(step, kKeys / 8) {
#pragma unroll 1
      for (int holder = 0; holder < 4; ++holder) {
        EACH(key, 2) {
          f32 a[2];
          EACH(row, 2) a[row] = __shfl_sync(~0U, weights.at[step][row][key], holder, 4);
          EACH(j, kWidth / 8) {
            const auto b =
                read_shared<2>(&values.at[8 * step + 2 * holder + key][8 * j + lane % 4 * 2]);
            EACH(row, 2)
            EACH(i, 2) totals.at[j][row][i] = fmaf(a[row], b.at[i], totals.at[j][row][i]);
          }
        }
      }
    }
  }
}
