// Attention with a running softmax, a tile of keys at a time. A block takes some of the queries
// that share one head of keys, and all of those keys or a share of them.
//
// Given, besides what attention_products.cuh takes: `kThreads`, `kStages`, `kSharedBytes` and
// `kIsPacked`. No length is given, so a new one compiles nothing.

// Either each warp has its own queries, or with few of those each has its own part of a tile.
constexpr int kTileParts = kTileKeys / kKeys;
constexpr int kRows = kThreads / 32 / kTileParts * kWarpRows;

struct Shared {
  Tile<kRows, kDepth> queries;
  Tile<kTileKeys, kDepth> keys[kStages];
  Tile<kTileKeys, kWidth> values[kStages];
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
  constexpr int kStep = 16 / sizeof(T), kRowWords = kColumns / kStep,
                kWords = kTileRows * kRowWords;
  EACH(round, (kWords + kThreads - 1) / kThreads) {
    const u32 word = round * kThreads + threadIdx.x;
    // Where it can, a thread keeps to one column, and its addresses are evenly spaced.
    const bool is_even = kThreads % kRowWords == 0;
    const int row =
        is_even ? threadIdx.x / kRowWords + round * kThreads / kRowWords : word / kRowWords;
    const int column = (is_even ? threadIdx.x : word) % kRowWords * kStep;
    if (kWords % kThreads != 0 && word >= kWords) break;
    const bool exists = row < rows && column < columns;
    fetch_word(&tile.at[row][column], row_at(row) + column, exists ? 16 : 0);
  }
#endif
}

// The first `count` of a few neighbouring results.
template <int kCount>
DEVICE void store_results(T* to, Pack<f32, kCount> mixed, Ending ending, int count,
                          bool is_aligned) {
  EACH(i, kCount) mixed.at[i] = ending.is_zero ? 0 : mixed.at[i] * ending.factor;
  is_aligned ? store<kCount * sizeof(T)>(to, mixed)
             : store<sizeof(T)>(to, mixed, Min(count, kCount));
}

// What a warp that has a share of the keys posts for one query.
struct alignas(16) Share {
  f32 mixed[kWidth];
  f32 highest;
  f32 total;
};

// Four columns of one query, over all its shares.
struct Merged {
  Pack<f32, 4> mixed = {};
  f32 highest = kMinusInfinity;
  f32 total = 0;

  DEVICE Merged(const Share* shares, int count, int column) {
    constexpr int kAtOnce = kTileParts > 1 ? 16 : 8;  // Each round costs a trip to the L2 cache.
    for (int first = 0; first < count; first += kAtOnce) {
      float4 parts[kAtOnce];
      float2 softmaxes[kAtOnce];
      f32 top = highest;
      EACH(i, kAtOnce) {
        const Share& share = shares[Min(first + i, count - 1)];
        parts[i] = __ldcg(reinterpret_cast<const float4*>(share.mixed + column));
        softmaxes[i] = __ldcg(reinterpret_cast<const float2*>(&share.highest));
        top = fmaxf(top, softmaxes[i].x);
      }
      const f32 base = top == kMinusInfinity ? 0 : top, shrinkage = weight_of(highest, base);
      highest = top;
      total *= shrinkage;
      EACH(j, 4) mixed.at[j] *= shrinkage;
      EACH(i, kAtOnce) {
        const f32 factor = first + i < count ? weight_of(softmaxes[i].x, base) : 0;
        total = fmaf(softmaxes[i].y, factor, total);
        EACH(j, 4) mixed.at[j] = fmaf(bitcast<Pack<f32, 4>>(parts[i]).at[j], factor, mixed.at[j]);
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(kThreads)
    attention(ARRAY(const T, q), ARRAY(const T, k), ARRAY(const T, v), ARRAY(T, out), Share* posted,
              u32 key_heads, u32 group, u32 queries, i32 keys, i32 depth, i32 width, u32 shares,
              f32 scale, i32 is_aligned, PROGRAM_PARAMETERS) {
  extern __shared__ Shared shared[];
  const Programs programs{PROGRAM_ARGUMENTS};
  const u32 task = blockIdx.x / shares, row_blocks = (group * queries + kRows - 1) / kRows;
  // Under a causal mask the last queries take longest, so they start first.
  const u32 first_row = (row_blocks - 1 - task % row_blocks) * kRows;
  const u32 key_head = task / row_blocks % key_heads, batch = task / row_blocks / key_heads;
  int rows = Min<u32>(group * queries - first_row, kRows);
  const int part = threadIdx.x / 32 % kTileParts;
  const int warp_row = threadIdx.x / 32 / kTileParts * kWarpRows,
            own_row = warp_row + threadIdx.x % 32 / 4;
  // The heads of a group lie side by side, for they mostly share their mask.
  const auto query_of = [&](int row) -> i32 {
    return group == 1 ? first_row + row : (first_row + row) / group;
  };
  const auto head_of = [&](int row) -> i32 {
    return (key_head - query_of(row)) * group + first_row + row;
  };

  await_predecessor();
  if (kIsPacked) {
    const int own_rows = programs.lengths(batch, 0, 0, 0) * static_cast<int>(group);
    rows = Min(rows, own_rows - static_cast<int>(first_row));
    if (rows <= 0) return;
    const i64 start = programs.lengths(batch, 0, 0, 1);
    q += start * q_row;
    k += start * k_row;
    v += start * v_row;
    out += start * out_row;
  }
  fetch(shared->queries, rows, depth, is_aligned,
        [&](int row) { return ROW(q, head_of(row), query_of(row)); });
  if (kHasLengths) keys = programs.lengths(batch, 0, 0, 0);
  const int share_keys = (keys + shares * kTileKeys - 1) / (shares * kTileKeys) * kTileKeys;
  const int begin = blockIdx.x % shares * share_keys, end = Min(begin + share_keys, keys);
  const auto fetch_keys = [&](int slot, int first) {
    if (first < 0) return;
    const T *first_k = ROW(k, key_head, first), *first_v = ROW(v, key_head, first);
    fetch(shared->keys[slot], end - first, depth, is_aligned,
          [&](int row) { return first_k + row * k_row; });
    fetch(shared->values[slot], end - first, width, is_aligned,
          [&](int row) { return first_v + row * v_row; });
  };
  Scorer scorer{programs, scale, end, static_cast<i32>(batch)};
  EACH(row, kOwnRows) {
    scorer.heads[row] = head_of(Min(own_row + 8 * row, rows - 1));
    scorer.queries[row] = query_of(Min(own_row + 8 * row, rows - 1));
  }
  KeyTiles tiles({scorer.batch, static_cast<i32>(key_head * group), static_cast<i32>(group),
                  query_of(0), query_of(rows - 1)},
                 begin, end);

  Fragment<kWidth> mixed = {};
  RunningSoftmax softmax = RunningSoftmax::empty();
  Visit visits[kStages] = {};
  // Each round starts to fetch a tile, and works on the oldest.
#pragma unroll 1
  for (u32 round = 0;; ++round) {
    EACH(i, kStages - 1) visits[i] = visits[i + 1];
    visits[kStages - 1] = tiles.next(programs);
    const bool has_arrived = round >= kStages - 1;
    if (has_arrived) await_fetches<kStages - 2>();
    if (visits[0].first < 0) break;
    fetch_keys(round % kStages, visits[kStages - 1].first);
    end_fetches();
    if (!has_arrived || warp_row >= rows) continue;

    const int slot = (round + 1) % kStages, own_key = part * kKeys;
    auto scores = times_keys(shared->queries.from<kWarpRows>(warp_row),
                             shared->keys[slot].from<kKeys>(own_key));
    const f32 factor = scorer.score(scores, {visits[0].first + own_key, visits[0].is_masked});
    shrink(mixed, softmax.turn_into_weights(scores, factor));
    add_weighted(mixed, scores, shared->values[slot].from<kKeys>(own_key));
  }

  const int own_column = threadIdx.x % 4 * 2;
  const int parts = shares * kTileParts;
  if (kTileParts == 1 && shares == 1) {
    EACH(row, kOwnRows) {
      const Ending ending = softmax.end(row, scorer);
      T* const to = ROW(out, scorer.heads[row], scorer.queries[row]);
      EACH(j, kWidth / 8) {
        const int column = 8 * j + own_column;
        if (own_row + 8 * row >= rows || column >= width) continue;
        store_results(to + column, Pack<f32, 2>{mixed.at[j][row][0], mixed.at[j][row][1]}, ending,
                      width - column, is_aligned);
      }
    }
    return;
  }

  // The last block to post its share merges them all.
  posted += ((batch * key_heads + key_head) * group * queries + first_row) * parts;
  EACH(row, kOwnRows) {
    const f32 total = softmax.whole_total(row);
    if (own_row + 8 * row >= rows) continue;
    Share& share = posted[(own_row + 8 * row) * parts + blockIdx.x % shares * kTileParts + part];
    EACH(j, kWidth / 8) EACH(i, 2) share.mixed[8 * j + own_column + i] = mixed.at[j][row][i];
    if (own_column != 0) continue;
    share.highest = softmax.highest[row];
    share.total = total;
  }
  if (shares == 1) __syncthreads();
  if (shares > 1 && !is_last_to_arrive(control->tickets + task, shares)) return;
  for (int i = threadIdx.x; i < rows * (kWidth / 4); i += kThreads) {
    const int row = i / (kWidth / 4), column = i % (kWidth / 4) * 4;
    if (column >= width) continue;
    const Merged merged(posted + row * parts, parts, column);
    const f32 sink = programs.sinks(batch, head_of(row), query_of(row), 0);
    store_results(ROW(out, head_of(row), query_of(row)) + column, merged.mixed,
                  {merged.highest, merged.total, sink}, width - column, is_aligned);
  }
}
