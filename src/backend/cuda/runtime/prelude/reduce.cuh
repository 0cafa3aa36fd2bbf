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
    const bool moves = !kPrefersLast ? is_beaten_by(element)
                       : kIsMax      ? element >= best
                                     : element <= best;
    if (moves || (may_be_first && position == 0)) *this = {element, position};
  }

  // A narrow integer and its place in a patch make one key, and the best of those has both.
  static constexpr int kPlaceFlip = kIsMax == kPrefersLast ? 0 : 255;

  static DEVICE void take_key(i32& best, i32 element, int place) {
    const i32 key = element * 256 + (place ^ kPlaceFlip);
    best = place == 0 ? key : kIsMax ? Max(best, key) : Min(best, key);
  }

  DEVICE void advance_by_key(i32 key, Index first, bool may_be_first) {
    advance(key >> 8, first + (key & 255 ^ kPlaceFlip), may_be_first);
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
      partials[i] =
          bitcast<Partial>(board[i][threadIdx.x / kLanes * kWarps + threadIdx.x % kWarps]);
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

// The board of one reduction, to which each warp of a cluster posts its total in every block. A
// barrier counts the bytes as they land, which needs none of the fences of a cluster's own barrier.
template <int kBlocks, int kThreads, typename Partial>
struct ClusterBoard {
  static constexpr int kEntries = kBlocks * kThreads / 32;

  u64 barrier;
  Words<Partial> entries[kEntries];

  DEVICE static u32 address(const void* shared) { return __cvta_generic_to_shared(shared); }

  DEVICE static u32 address_in(u32 block, const void* shared) {
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address(shared)), "r"(block));
    return remote;
  }

  DEVICE void open() {
    if (threadIdx.x != 0) return;
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], 1;\n\t"
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n\t"
        "fence.mbarrier_init.release.cluster;" ::"r"(address(&barrier)),
        "n"(kEntries * sizeof(Partial))
        : "memory");
  }

  DEVICE void merge(Partial& partial, u32 block) {
    const u32 lane = threadIdx.x % 32;
    merge_in_warp<32>(partial);
    const u32* entry = entries[(block * kThreads + threadIdx.x) / 32].at;
    EACH(i, sizeof(Partial) / 4) {
      if (lane >= kBlocks) break;
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(
              address_in(lane, entry + i)),
          "r"(bitcast<Words<Partial>>(partial).at[i]), "r"(address_in(lane, &barrier))
          : "memory");
    }
    for (u32 is_full = 0; is_full == 0;) {
      asm volatile(
          "{.reg .pred full; mbarrier.try_wait.parity.shared::cta.b64 full, [%1], 0; selp.u32 %0, "
          "1, 0, full;}"
          : "=r"(is_full)
          : "r"(address(&barrier))
          : "memory");
    }
    partial = bitcast<Partial>(entries[lane % kEntries]);
    EACH(i, kEntries / 32 - 1) partial.merge(bitcast<Partial>(entries[lane + 32 * (i + 1)]));
    merge_in_warp<(kEntries < 32 ? kEntries : 32)>(partial);
  }
};

// No block may post before every other has opened its boards.
DEVICE void join_cluster() { asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory"); }
DEVICE void await_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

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

// The blocks that share a sweep merge their partials in groups of `kFan`, and the groups likewise.
// The last of a group to arrive merges it, and stands for it in the slot of its first member.
template <int kFan>
struct MergeTree {
  u32 parts;
  u32 slot;
  u32 stride = 1;
  u32 level = 0;

  DEVICE bool is_done() const { return stride >= parts; }
  DEVICE void ascend() { stride *= kFan, ++level; }
  DEVICE u32 end() const { return Min(slot + stride * kFan, parts); }

  DEVICE bool is_last_of_group(Control* control, u32 sweep) {
    slot &= -(stride * kFan);
    return is_last_to_arrive(control->tickets + sweep * (parts + kMostMergeLevels) + slot + level,
                             (end() - slot + stride - 1) / stride);
  }
};

// What another block wrote, past this one's L1 cache.
template <typename Partial>
DEVICE Partial read_posted(const Partial* from) {
  if constexpr (sizeof(Partial) == 4) {
    return bitcast<Partial>(__ldcg(reinterpret_cast<const u32*>(from)));
  } else {
    Pack<u64, sizeof(Partial) / 8> words;
    EACH(i, sizeof(Partial) / 8) words.at[i] = __ldcg(reinterpret_cast<const u64*>(from) + i);
    return bitcast<Partial>(words);
  }
}
