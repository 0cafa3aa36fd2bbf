// Running totals within chunks of the middle axis of [outer, size, inner].
//
// Given: `T`, `Combine(a, b)` and its `kIdentity`; and `kLanes`, the threads that share a chunk.

extern "C" __global__ void scan(const T* from, T* to, T* totals, i64 outer, i64 size, i64 inner,
                                i64 chunk_size, ScanRole role) {
  using Total = decltype(+kIdentity);
  constexpr int kInFlight = 8;
  await_predecessor();
  const i64 chunks = (size + chunk_size - 1) / chunk_size;
  const i64 task = thread_number() / kLanes;
  const int lane = threadIdx.x % kLanes;
  if (task >= outer * chunks * inner) return;
  const i64 chunk = task / inner % chunks;
  const i64 origin = task / inner / chunks * size * inner + task % inner;
  const i64 end = Min(size, (chunk + 1) * chunk_size);

  Total running = role == ScanRole::FromTotals && chunk > 0 ? totals[task - inner] : kIdentity;
  for (i64 first = chunk * chunk_size; first < end; first += kInFlight * kLanes) {
    Total values[kInFlight];
    EACH(i, kInFlight) {
      const i64 at = first + i * kLanes + lane;
      values[i] = at < end ? from[origin + at * inner] : kIdentity;
    }
    EACH(i, kInFlight) {
#pragma unroll
      for (int distance = 1; distance < kLanes; distance *= 2) {
        const Total earlier = __shfl_up_sync(~0U, values[i], distance);
        if (lane >= distance) values[i] = Combine(earlier, values[i]);
      }
      running = Combine(running, values[i]);
      const i64 at = first + i * kLanes + lane;
      if (at < end && role != ScanRole::TotalsOnly) to[origin + at * inner] = running;
      if constexpr (kLanes > 1) running = __shfl_sync(~0U, running, kLanes - 1);
    }
  }
  if (role == ScanRole::TotalsOnly && lane == 0) totals[task] = running;
}
