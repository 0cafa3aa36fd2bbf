// A warp has one block of flags, and writes the positions of those that are true.
//
// Given: `kBlock`.

extern "C" __global__ void find(const boolean* flags, const i64* starts, i64* positions, i64 size,
                                i64 count) {
  constexpr int kInFlight = 8;
  await_predecessor();
  const i64 block = thread_number() / 32;
  const int lane = threadIdx.x % 32;
  if (block > size / kBlock) return;
  i64 place = starts[block];
  const i64 end = Min(size, (block + 1) * kBlock);
  for (i64 first = block * kBlock; first < end; first += kInFlight * 32) {
    bool holds[kInFlight];
    EACH(i, kInFlight) {
      const i64 at = first + i * 32 + lane;
      holds[i] = at < end && widen(flags[at]);
    }
    EACH(i, kInFlight) {
      const u32 votes = __ballot_sync(~0U, holds[i]);
      const i64 own = place + __popc(votes & ((1U << lane) - 1));
      if (holds[i] && own < count) positions[own] = first + i * 32 + lane;
      place += __popc(votes);
    }
  }
  if (block < size / kBlock) return;
  for (place += lane; place < count; place += 32) positions[place] = 0;
}
