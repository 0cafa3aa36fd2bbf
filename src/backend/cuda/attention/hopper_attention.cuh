// Attention on compute capability 9.0. Each block stays on its multiprocessor and takes one task
// after another: some queries of one head, with all the keys that they see. The first warp chooses
// the tiles and copies them, and each later warpgroup has 64 of the queries.
//
// Given, besides what scores.cuh takes: `kDepth` and `kWidth`, the sizes of a key and a value;
// `kWarpgroups`, `kStages`, `kQueryStages`, `kTakesTurns`, `kSharedBytes`, and the two forms of
// `wgmma`.

constexpr int kRows = kWarpgroups * kWarpgroupRows;

struct Task {
  i32 batch;  // Negative when there are no more.
  i32 head;
  i32 first_query;
  i32 keys;
};

struct LabelledVisit {
  i32 first;
  u16 is_masked;
  u16 is_last;
};

struct Shared {
  Pipeline<SwizzledTile<kRows, kDepth>, kQueryStages, Task> queries;
  Pipeline<SwizzledTile<kKeys, kDepth>, kStages, LabelledVisit> keys;
  Pipeline<SwizzledTile<kKeys, kWidth>, kStages> values;
};
static_assert(sizeof(Shared) == kSharedBytes);

// Tasks go a section of heads at a time, whose keys then stay in the L2 cache. Within one the last
// queries come first, for under a causal mask they take longest.
struct TaskOrder {
  u32 tasks;
  u32 heads;
  u32 section_heads;
  u32 blocks;  // Of queries, in a head.

  DEVICE Task at(u32 number) const {
    const u32 left = tasks - 1 - number, within = left % (section_heads * blocks);
    const u32 first = left / (section_heads * blocks) * section_heads;
    const u32 size = Min(section_heads, tasks / blocks - first), matrix = first + within % size;
    return {static_cast<i32>(matrix / heads), static_cast<i32>(matrix % heads),
            static_cast<i32>(within / size * kRows)};
  }
};

DEVICE void copy_tiles(Shared& shared, const Programs& programs, const TensorMap& q,
                       const TensorMap& k, const TensorMap& v, TaskOrder order, u32 group,
                       i32 queries, i32 keys) {
  const bool copies = threadIdx.x == 0;
  u32 done = 0;
  for (u32 number = blockIdx.x, turn = 0; number < order.tasks; ++done) {
    Task task = order.at(number);
    // Each task draws the next, so the last draw leaves the ticket at zero.
    if (copies) number = gridDim.x + atomicInc(programs.control->tickets, order.tasks - 1);
    task.keys = kHasLengths ? programs.lengths(task.batch, 0, 0, 0) : keys;
    const u32 key_head = task.head / group;
    KeyTiles tiles(
        {task.batch, task.head, 1, task.first_query, Min(task.first_query + kRows, queries) - 1}, 0,
        task.keys);
    // Values follow a turn behind their keys. Queries that see nothing still visit one tile.
    Visit visit{-1};
    int behind = -1;
#pragma unroll 1
    for (int round = 0; round < 2 || visit.first >= 0; ++round) {
      const int first = Max(visit.first, 0);
      const u16 is_masked = visit.is_masked;
      visit = tiles.next(programs);
      if (round == 0) continue;
      if (copies) {
        shared.keys.fill(turn, k, task.batch, key_head, first, {first, is_masked, visit.first < 0});
        behind < 0 ? shared.queries.fill(done, q, task.batch, task.head, task.first_query, task)
                   : shared.values.fill(turn - 1, v, task.batch, key_head, behind);
      }
      behind = first;
      ++turn;
    }
    if (copies) shared.values.fill(turn - 1, v, task.batch, key_head, behind);
    number = __shfl_sync(~0U, number, 0);
  }
  if (copies) shared.queries.announce(done, {-1}, 0);
}

// Every thread of the warp calls this; `to` is null for a row that does not exist.
DEVICE void store_row(const Fragment<kWidth>& mixed, int row, Ending ending, T* to) {
  const auto pair = [&](int j) {
    const f32* from = mixed.at[j][row];
    return ending.is_zero ? 0 : narrow_pair<T>(from[0] * ending.factor, from[1] * ending.factor);
  };
  // Neighbours trade pairs, so that the four threads of a row fill a whole sector at once.
  const int lane = threadIdx.x % 4;
  const bool is_odd = lane % 2;
  EACH(j, kWidth / 16) {
    const u32 left = pair(2 * j), right = pair(2 * j + 1);
    const u32 traded = __shfl_xor_sync(~0U, is_odd ? left : right, 1);
    const Word<8> word = {is_odd ? traded : left, is_odd ? right : traded};
    if (to != nullptr) *reinterpret_cast<Word<8>*>(to + 16 * j + is_odd * 8 + lane / 2 * 4) = word;
  }
  if (kWidth % 16 != 0 && to != nullptr) {
    *reinterpret_cast<u32*>(to + kWidth - 8 + 2 * lane) = pair(kWidth / 8 - 1);
  }
}

// A cache may hold anything past its length, and even a weight of zero would pass on a NaN.
DEVICE void clear_values_from(int row, SwizzledTile<kKeys, kWidth>& values) {
  constexpr int kThreads = kWarpgroups * kWarpgroupThreads;
  values.clear_rows_from(row, threadIdx.x - kWarpgroupThreads, kThreads);
  asm volatile("bar.sync %0, %1;" ::"n"(kWarpgroups + 1), "n"(kThreads) : "memory");
}

DEVICE void attend(Shared& shared, const Programs& programs, int warpgroup, ARRAY(T, out),
                   i32 queries, f32 scale) {
  const Turns<kWarpgroups, kTakesTurns> turns{warpgroup};
  if (warpgroup == kWarpgroups - 1) turns.pass_on();
  for (u32 done = 0, turn = 0;; ++done) {
    const auto& own_queries = shared.queries.await(done);
    const auto [batch, head, first_query, keys] = shared.queries.label(done);
    if (batch < 0) return;
    const int own_query = first_query + (threadIdx.x / 32 - 4) * 16 + threadIdx.x % 32 / 4;
    const Scorer scorer{
        programs, scale,        keys,
        batch,    {head, head}, {Min(own_query, queries - 1), Min(own_query + 8, queries - 1)}};
    RunningSoftmax softmax = RunningSoftmax::empty();
    Fragment<kKeys> scores;
    Pack<u32, 4> weights[kKeys / 16];
    Fragment<kWidth> mixed = {};

    const auto start_scores = [&](const SwizzledTile<kKeys, kDepth>& tile) {
      begin_products();
      EACH(step, (kDepth + 15) / 16) {
        multiply_transposed(scores.at, own_queries.from(warpgroup * kWarpgroupRows, 16 * step),
                            tile.from(0, 16 * step), step > 0);
      }
      end_products();
    };
    const auto start_mixing = [&](const SwizzledTile<kKeys, kWidth>& tile) {
      pin(mixed.at);
      begin_products();
      EACH(step, kKeys / 16) multiply(mixed.at, weights[step], tile.from(16 * step, 0), true);
      end_products();
    };
    const auto release_keys = [&](LabelledVisit visit) {
      shared.keys.release(turn);
      if (visit.is_last) shared.queries.release(done);
    };
    const auto narrow_weights = [&] {
      EACH(step, kKeys / 16) weights[step] = as_operand<T>(scores, step, 0);
    };

    start_scores(shared.keys.await(turn));
    LabelledVisit visit = shared.keys.label(turn);
    await_products<0>(scores.at);
    release_keys(visit);
    softmax.turn_into_weights(scores, scorer.score(scores, {visit.first, visit.is_masked}));
    narrow_weights();
    if (kHasLengths && visit.first + kKeys > keys)
      clear_values_from(keys - visit.first, shared.values.await(turn));

    // A tile's softmax runs while the tile before it is mixed.
#pragma unroll 1
    while (!visit.is_last) {
      const auto& key_tile = shared.keys.await(++turn);
      turns.await();
      start_scores(key_tile);
      start_mixing(shared.values.await(turn - 1));
      turns.pass_on();
      visit = shared.keys.label(turn);
      await_products<1>(scores.at);
      release_keys(visit);
      const f32 factor = scorer.has_pairs()
                             ? scorer.score_whole(scores, {visit.first, visit.is_masked})
                             : scorer.score_any(scores, {visit.first, visit.is_masked});
      const auto shrinkages = softmax.turn_into_weights(scores, factor);
      await_products<0>(mixed.at);
      shared.values.release(turn - 1);
      narrow_weights();
      shrink(mixed, shrinkages);
    }

    start_mixing(shared.values.await(turn));
    const Ending endings[] = {softmax.end(0, scorer), softmax.end(1, scorer)};
    await_products<0>(mixed.at);
    shared.values.release(turn++);
    EACH(row, 2) {
      const int query = own_query + 8 * row;
      store_row(mixed, row, endings[row], query < queries ? ROW(out, head, query) : nullptr);
    }
  }
}

extern "C" __global__ void __launch_bounds__((kWarpgroups + 1) * kWarpgroupThreads, 1)
    hopper_attention(const __grid_constant__ TensorMap q, const __grid_constant__ TensorMap k,
                     const __grid_constant__ TensorMap v, ARRAY(T, out), u32 tasks, u32 heads,
                     u32 section_heads, u32 group, i32 queries, i32 keys, f32 scale,
                     PROGRAM_PARAMETERS) {
  extern __shared__ Shared shared[];
  const Programs programs{PROGRAM_ARGUMENTS};
  // From one lane, so that the compiler knows that the warp agrees.
  const int warpgroup = __shfl_sync(~0U, threadIdx.x / kWarpgroupThreads, 0) - 1;
  if (threadIdx.x == 0) {
    shared->queries.open(4 * kWarpgroups);
    shared->keys.open(4 * kWarpgroups);
    shared->values.open(4 * kWarpgroups);
  }
  __syncthreads();
  await_predecessor();

  constexpr int kCopyingRegisters = kWarpgroups == 2 ? 40 : 32;
  if (warpgroup < 0) {
    give_up_registers<kCopyingRegisters>();
    const u32 blocks = (queries + kRows - 1) / kRows;
    if (threadIdx.x < 32)
      copy_tiles(*shared, programs, q, k, v, {tasks, heads, section_heads, blocks}, group, queries,
                 keys);
  } else {
    take_up_registers<kWarpgroups, kCopyingRegisters>();
    attend(*shared, programs, warpgroup, out, out_batch, out_head, out_row, queries, scale);
  }
}
