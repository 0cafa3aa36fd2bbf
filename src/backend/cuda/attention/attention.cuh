// Attention with a running softmax, a tile of keys at a time. A block takes some of the queries
// that share one head of keys, and all of those keys or a share of them.
//
// Given, besides what attention_products.cuh takes: `kThreads`, `Bias`, `kHasBias`, `kHasKeep`,
// `kZeroesUndefinedRows` and `kSharedBytes`. No length is given, so a new one compiles nothing.

constexpr int kRows = kThreads / 32 * kWarpRows;
constexpr f32 kLog2E = 1.442695041F;

struct Shared {
  Tile<kRows, kDepth> queries;
  Tile<kKeys, kDepth> keys[2];
  Tile<kKeys, kWidth> values[2];
};
static_assert(sizeof(Shared) == kSharedBytes);

// Starts filling a tile with `rows` rows of `columns` elements, and zeros beyond.
template <int kTileRows, int kColumns, typename RowAt>
DEVICE void fetch(Tile<kTileRows, kColumns>& tile, int rows, int columns, bool is_aligned,
                  RowAt row_at) {
  if (!is_aligned || __CUDA_ARCH__ < 800) {
#pragma unroll 1
    for (int i = threadIdx.x; i < kTileRows * kColumns; i += kThreads) {
      const int row = i / kColumns, column = i % kColumns;
      tile.at[row][column] = row < rows && column < columns ? row_at(row)[column] : T{};
    }
    return;
  }
#if __CUDA_ARCH__ >= 800
  constexpr int kStep = 16 / sizeof(T), kWords = kTileRows * kColumns / kStep;
  EACH(round, (kWords + kThreads - 1) / kThreads) {
    const u32 word = round * kThreads + threadIdx.x;
    const int row = word / (kColumns / kStep), column = word % (kColumns / kStep) * kStep;
    if (kWords % kThreads != 0 && word >= kWords) break;
    const bool exists = row < rows && column < columns;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                     static_cast<u32>(__cvta_generic_to_shared(&tile.at[row][column]))),
                 "l"(row_at(exists ? row : 0) + (exists ? column : 0)), "r"(exists ? 16 : 0));
  }
#endif
}

DEVICE void await_fetches() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// A thread's share of one row of a bias or a mask, for a tile of which `count` keys exist.
template <typename Element>
DEVICE void load_pairs(Pack<Element, 2> (&pairs)[kKeys / 8], const Element* row, int count,
                       bool is_paired) {
  const int first = threadIdx.x % 4 * 2;
  if (is_paired && count >= kKeys) {
    EACH(j, kKeys / 8) pairs[j] = load<2, 2 * sizeof(Element)>(row + first + 8 * j);
  } else {
    EACH(j, kKeys / 8) EACH(i, 2) {
      pairs[j].at[i] = load<1, sizeof(Element)>(row + Min(first + 8 * j + i, count - 1)).at[0];
    }
  }
}

DEVICE f32 power_of_two(f32 a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

// A bias may be the lowest float, which must cancel before it is scaled. Without one, the scores
// come scaled already.
DEVICE f32 weight_of(f32 score, f32 base) {
  return power_of_two((score - base) * (kHasBias ? kLog2E : 1));
}

// A thread's part of its rows' results, over the keys so far.
struct Running {
  Fragment<kWidth> mixed;
  f32 highest[kOwnRows];
  f32 total[kOwnRows];

  static DEVICE Running empty() {
    Running running = {};
    EACH(row, kOwnRows) running.highest[row] = -1 / 0.F;
    return running;
  }

  // Rescales a row for a higher score, and gives what weights are now relative to.
  DEVICE f32 raise(int row, f32 score) {
    score = fmaxf(score, highest[row]);
    const f32 base = score == -1 / 0.F ? 0 : score;
    const f32 factor = weight_of(highest[row], base);
    highest[row] = score;
    total[row] *= factor;
    EACH(j, kWidth / 8) EACH(i, 2) mixed.at[j][row][i] *= factor;
    return base;
  }

  DEVICE void turn_into_weights(Fragment<kKeys>& scores) {
    EACH(row, kOwnRows) {
      f32 best = highest[row];
      EACH(j, kKeys / 8) EACH(i, 2) best = fmaxf(best, scores.at[j][row][i]);
      EACH(i, 2) best = fmaxf(best, __shfl_xor_sync(~0U, best, 1 << i));
      const f32 base = raise(row, best);
      EACH(j, kKeys / 8) EACH(i, 2) {
        total[row] += scores.at[j][row][i] = weight_of(scores.at[j][row][i], base);
      }
    }
  }

  DEVICE void merge(const Running& other) {
    EACH(row, kOwnRows) {
      const f32 factor = weight_of(other.highest[row], raise(row, other.highest[row]));
      total[row] += other.total[row] * factor;
      EACH(j, kWidth / 8) EACH(i, 2) mixed.at[j][row][i] += other.mixed.at[j][row][i] * factor;
    }
  }

  // Every thread of the warp calls this; `to` is null for a row that does not exist.
  DEVICE void finish(int row, T* to, int width, bool is_aligned) {
    EACH(i, 2) total[row] += __shfl_xor_sync(~0U, total[row], 1 << i);
    const bool is_zero = kZeroesUndefinedRows && !(total[row] > 0);
    const f32 inverse = 1 / total[row];
    EACH(j, kWidth / 8) {
      const int column = 8 * j + threadIdx.x % 4 * 2;
      if (to == nullptr || column >= width) continue;
      Pack<f32, 2> pair;
      EACH(i, 2) pair.at[i] = is_zero ? 0 : mixed.at[j][row][i] * inverse;
      is_aligned ? store<2 * sizeof(T)>(to + column, pair)
                 : store<sizeof(T)>(to + column, pair, Min(width - column, 2));
    }
  }
};

#define ARRAY(type, name) type *name, i64 name##_batch, i64 name##_head, i64 name##_row
#define ROW(name, head, row) \
  (name + batch * name##_batch + (head) * name##_head + (row) * name##_row)

extern "C" __global__ void __launch_bounds__(kThreads)
    attention(ARRAY(const T, q), ARRAY(const T, k), ARRAY(const T, v), ARRAY(T, out),
              ARRAY(const Bias, bias), ARRAY(const u8, keep), Running* partials, Control* control,
              u32 key_heads, u32 group, u32 queries, i32 keys, i32 depth, i32 width, u32 shares,
              i32 share_keys, f32 scale, i32 is_aligned, i32 is_paired) {
  extern __shared__ Shared shared[];
  const u32 task = blockIdx.x / shares, row_blocks = (group * queries + kRows - 1) / kRows;
  const u32 first_row = task % row_blocks * kRows;
  const u32 key_head = task / row_blocks % key_heads, batch = task / row_blocks / key_heads;
  const int rows = Min<u32>(group * queries - first_row, kRows);
  const int begin = blockIdx.x % shares * share_keys, end = Min(begin + share_keys, keys);
  const int warp_row = threadIdx.x / 32 * kWarpRows, own_row = warp_row + threadIdx.x % 32 / 4;
  const auto head_of = [&](int row) {
    return key_head * group + (group == 1 ? 0 : (first_row + row) / queries);
  };
  const auto query_of = [&](int row) {
    return group == 1 ? first_row + row : (first_row + row) % queries;
  };
  const auto fetch_keys = [&](int slot, int first) {
    const T *first_k = ROW(k, key_head, first), *first_v = ROW(v, key_head, first);
    fetch(shared->keys[slot], end - first, depth, is_aligned,
          [&](int row) { return first_k + row * k_row; });
    fetch(shared->values[slot], end - first, width, is_aligned,
          [&](int row) { return first_v + row * v_row; });
  };
  const Bias* bias_rows[kOwnRows];
  const u8* keep_rows[kOwnRows];
  EACH(row, kOwnRows) {
    const int existing = Min(own_row + 8 * row, rows - 1);
    bias_rows[row] = ROW(bias, head_of(existing), query_of(existing));
    keep_rows[row] = ROW(keep, head_of(existing), query_of(existing));
  }
  if (!kHasBias) scale *= kLog2E;

  await_predecessor();
  fetch(shared->queries, rows, depth, is_aligned,
        [&](int row) { return ROW(q, head_of(row), query_of(row)); });
  fetch_keys(0, begin);
  Running running = Running::empty();
#pragma unroll 1
  for (int first = begin, slot = 0; first < end; first += kKeys, slot ^= 1) {
    Pack<Bias, 2> biases[kOwnRows][kKeys / 8];
    Pack<u8, 2> keeps[kOwnRows][kKeys / 8];
    EACH(row, kOwnRows) {
      if (kHasBias) load_pairs(biases[row], bias_rows[row] + first, end - first, is_paired);
      if (kHasKeep) load_pairs(keeps[row], keep_rows[row] + first, end - first, is_paired);
    }
    await_fetches();
    if (first + kKeys < end) fetch_keys(slot ^ 1, first + kKeys);
    if (warp_row >= rows) continue;

    auto scores =
        times_keys(reinterpret_cast<Tile<kWarpRows, kDepth>&>(shared->queries.at[warp_row]),
                   shared->keys[slot]);
    EACH(j, kKeys / 8) EACH(row, kOwnRows) EACH(i, 2) {
      f32& score = scores.at[j][row][i];
      score = !kHasKeep || keeps[row][j].at[i] != 0 ? score * scale : 0;
      if (kHasBias) score = widen(narrow<Bias>(score + widen(biases[row][j].at[i])));
    }
    if (first + kKeys > end) {
      EACH(j, kKeys / 8) EACH(row, kOwnRows) EACH(i, 2) {
        if (first + 8 * j + threadIdx.x % 4 * 2 + i >= end) scores.at[j][row][i] = -1 / 0.F;
      }
    }
    running.turn_into_weights(scores);
    add_weighted(running.mixed, scores, shared->values[slot]);
  }

  if (shares > 1) {
    partials += task * shares * kThreads + threadIdx.x;
    if (own_row < rows) partials[blockIdx.x % shares * kThreads] = running;
    if (!is_last_to_arrive(control->tickets + task, shares)) return;
    running = Running::empty();
    for (u32 share = 0; share < shares && own_row < rows; ++share) {
      running.merge(read_posted(partials + share * kThreads));
    }
  }
  EACH(row, kOwnRows) {
    const int at = own_row + 8 * row;
    running.finish(row, at < rows ? ROW(out, head_of(at), query_of(at)) : nullptr, width,
                   is_aligned);
  }
}
