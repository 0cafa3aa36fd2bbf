// A merge sort of each row that keeps only the first `wanted` entries of every run.
//
// Given: `T`; `Key`, which is unsigned and as wide; and a block's `kThreads` and `kTile`.
// With `side`, the kernel sorts runs of that
// many elements; without, it merges pairs of runs. The launch that leaves one run writes positions.

struct alignas(2 * sizeof(Key)) Entry {
  Key key = ~Key{0};
  u32 position = ~0U;

  DEVICE bool operator<(Entry other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

// The zeros are equal, and NaN is greatest.
DEVICE Key key_of(T x) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (kIsFloat<T>) {
    const Key bits = bitcast<Key>(x + T(0));
    return x != x ? ~Key{0} : bits & kSign ? ~bits : bits | kSign;
  } else {
    return kSame<T, u64> ? Key(x) : Key(x) ^ kSign;
  }
}

struct Runs {
  void* data;
  i64 count;  // In each row.
  i64 length;

  DEVICE void put(i64 run, i64 rank, Entry entry) const {
    if (rank >= length) return;
    if (count == 1) {
      static_cast<i64*>(data)[run * length + rank] = entry.position;
    } else {
      static_cast<Entry*>(data)[run * length + rank] = entry;
    }
  }
};

DEVICE void sort_runs(const T* from, i64 rows, i64 size, int side, bool descending, Runs to) {
  __shared__ Word<sizeof(Entry)> room[kTile];
  Entry* const tile = reinterpret_cast<Entry*>(room);
  const i64 first_run = i64{blockIdx.x} * (kTile / side);
  for (int i = threadIdx.x; i < kTile; i += kThreads) {
    const i64 run = first_run + i / side;
    const i64 row = run / to.count;
    const i64 at = run % to.count * side + i % side;
    tile[i] = {};
    if (row >= rows || at >= size) continue;
    const Key key = key_of(from[row * size + at]);
    tile[i] = {descending ? ~key : key, static_cast<u32>(at)};
  }
  for (int span = 2; span <= side; span *= 2) {
    for (int distance = span / 2; distance > 0; distance /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < kTile / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const int high = low ^ (distance == span / 2 ? span - 1 : distance);
        const Entry a = tile[low], b = tile[high];
        if (b < a) tile[low] = b, tile[high] = a;
      }
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kTile; i += kThreads) {
    if (first_run + i / side < rows * to.count) to.put(first_run + i / side, i % side, tile[i]);
  }
}

// An entry's new rank is its old one, plus the entries of the other run that go before it.
DEVICE void merge_runs(const Entry* from, i64 rows, i64 count, i64 length, Runs to) {
  const i64 rank = thread_number() % length;
  const i64 pair = thread_number() / length / 2;
  const bool is_second = thread_number() / length % 2 != 0;
  if (pair >= rows * to.count) return;
  const Entry* first = from + (pair / to.count * count + pair % to.count * 2) * length;
  if (pair % to.count * 2 + 1 == count) {
    return to.put(pair, is_second ? length + rank : rank, is_second ? Entry{} : first[rank]);
  }
  const Entry entry = first[is_second ? length + rank : rank];
  const Entry* other = is_second ? first : first + length;
  i64 low = 0;
  for (i64 high = length; low < high;) {
    const i64 middle = (low + high) / 2;
    const bool goes_before = is_second ? !(entry < other[middle]) : other[middle] < entry;
    goes_before ? low = middle + 1 : high = middle;
  }
  to.put(pair, rank + low, entry);
}

extern "C" __global__ void __launch_bounds__(kThreads)
    sort(const void* from, i64 rows, i64 count, i64 length, i32 side, i32 descending, void* to,
         i64 to_count, i64 to_length) {
  await_predecessor();
  const Runs runs{to, to_count, to_length};
  if (side == 0) return merge_runs(static_cast<const Entry*>(from), rows, count, length, runs);
  sort_runs(static_cast<const T*>(from), rows, length, side, descending, runs);
}
