// Partial results, and combining them across threads, blocks and clusters. The order is fixed, so
// the same input gives the same bits.

template <typename T>
struct SumOf {
  T value;
  DEVICE void merge(SumOf other) { value = Add(value, other.value); }
};

template <typename T>
struct ProductOf {
  T value;
  DEVICE void merge(ProductOf other) { value = Mul(value, other.value); }
};

template <typename T>
struct MaxOf {
  T value;
  DEVICE void merge(MaxOf other) { value = Max(value, other.value); }
};

template <typename T>
struct MinOf {
  T value;
  DEVICE void merge(MinOf other) { value = Min(value, other.value); }
};

// The best element so far. Its value is NaN only if the one at position 0 is.
template <typename T, typename Index, bool kIsMax, bool kPrefersLast>
struct Extreme {
  T best;
  Index value = 0;

  DEVICE bool is_beaten_by(T other) const { return kIsMax ? other > best : other < best; }

  // For an element that follows all that this thread has seen.
  DEVICE void advance(T element, Index position, bool may_be_first) {
    const bool moves = !kPrefersLast ? is_beaten_by(element) : kIsMax ? element >= best : element <= best;
    if (moves || (may_be_first && position == 0)) *this = {element, position};
  }

  DEVICE void offer(T element, Index position) {
    if (element == element || position == 0) merge({element, position});
  }

  DEVICE void merge(Extreme other) {
    const bool wins_tie = other.best == best && kPrefersLast == (other.value > value);
    if (is_beaten_by(other.best) || wins_tie || other.best != other.best) *this = other;
  }
};

template <typename Partial>
using Words = Pack<u32, sizeof(Partial) / 4>;

// Among `kLanes` neighbouring threads of a warp. All of them get the total.
template <int kLanes, typename Partial>
DEVICE void merge_in_warp(Partial& partial) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    auto words = bitcast<Words<Partial>>(partial);
    EACH(i, sizeof(Partial) / 4) words.at[i] = __shfl_xor_sync(~0U, words.at[i], distance);
    partial.merge(bitcast<Partial>(words));
  }
}

// Among `kLanes` consecutive threads, a power of two.
template <int kLanes, int kThreads, typename Partial, int kCount>
DEVICE void merge_along_rows(Partial (&partials)[kCount]) {
  constexpr int kWarps = kLanes / 32;
  EACH(i, kCount) merge_in_warp<(kWarps > 0 ? 32 : kLanes)>(partials[i]);
  if constexpr (kWarps > 1) {
    __shared__ Words<Partial> board[kCount][kThreads / 32];
    if (threadIdx.x % 32 == 0) {
      EACH(i, kCount) board[i][threadIdx.x / 32] = bitcast<Words<Partial>>(partials[i]);
    }
    __syncthreads();
    EACH(i, kCount) {
      partials[i] = bitcast<Partial>(board[i][threadIdx.x / kLanes * kWarps + threadIdx.x % kWarps]);
      merge_in_warp<kWarps>(partials[i]);
    }
    __syncthreads();
  }
}

// Among `kLanes` threads that lie `kThreads / kLanes` apart.
template <int kLanes, int kThreads, typename Partial, int kCount>
DEVICE void merge_down_columns(Partial (&partials)[kCount]) {
  if constexpr (kLanes > 1) {
    constexpr int kApart = kThreads / kLanes;
    __shared__ Words<Partial> board[kCount][kThreads];
    const int lane = threadIdx.x / kApart;
#pragma unroll
    for (int active = kLanes; active > 1; active = (active + 1) / 2) {
      const int half = (active + 1) / 2;
      if (lane >= half && lane < active) {
        EACH(i, kCount) board[i][threadIdx.x] = bitcast<Words<Partial>>(partials[i]);
      }
      __syncthreads();
      if (lane + half < active) {
        EACH(i, kCount) partials[i].merge(bitcast<Partial>(board[i][threadIdx.x + half * kApart]));
      }
    }
    if (lane == 0) EACH(i, kCount) board[i][threadIdx.x] = bitcast<Words<Partial>>(partials[i]);
    __syncthreads();
    EACH(i, kCount) partials[i] = bitcast<Partial>(board[i][threadIdx.x % kApart]);
    __syncthreads();
  }
}

// No block may write to another's shared memory before that one has started.
DEVICE void join_cluster() { asm volatile("barrier.cluster.arrive.relaxed.aligned;"); }
DEVICE void await_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// Among all the threads of a cluster. Each warp posts its total to every block. `kUse` gives each
// reduction a board of its own, so that one barrier is enough.
template <int kBlocks, int kThreads, int kUse, typename Partial>
DEVICE void merge_in_cluster(Partial& partial, u32 block) {
  constexpr int kEntries = kBlocks * kThreads / 32;
  __shared__ Words<Partial> board[kEntries];
  const u32 lane = threadIdx.x % 32;
  merge_in_warp<32>(partial);
  if (lane < kBlocks) {
    Words<Partial>* remote;
    asm("mapa.u64 %0, %1, %2;" : "=l"(remote) : "l"(&board[(block * kThreads + threadIdx.x) / 32]), "r"(lane));
    *remote = bitcast<Words<Partial>>(partial);
  }
  __syncwarp();
  asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
  await_cluster();
  partial = bitcast<Partial>(board[lane % kEntries]);
  EACH(i, kEntries / 32 - 1) partial.merge(bitcast<Partial>(board[lane + 32 * (i + 1)]));
  merge_in_warp<(kEntries < 32 ? kEntries : 32)>(partial);
}

// Whether this block is the last of `blocks` to have posted its partials. That one combines them.
DEVICE bool is_last_to_arrive(u32* ticket, u32 blocks) {
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicInc(ticket, blocks - 1) == blocks - 1;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}

// What another block wrote, past this one's L1 cache.
template <typename Partial>
DEVICE Partial read_posted(const Partial* from) {
  Words<Partial> words;
  EACH(i, sizeof(Partial) / 4) words.at[i] = __ldcg(reinterpret_cast<const u32*>(from) + i);
  return bitcast<Partial>(words);
}
