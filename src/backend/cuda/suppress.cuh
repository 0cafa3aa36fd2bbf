// A block has one list, and takes a candidate for each thread at a time. They are compared at once
// with the boxes kept so far and with each other, so that only operations on bits are in order.
//
// Given: `kWarps`.

struct alignas(16) Box {
  f32 top, left, bottom, right;

  DEVICE f32 area() const { return (bottom - top) * (right - left); }

  DEVICE bool overlaps(const Box other, f32 threshold) const {
    const f32 shared = fmaxf(fminf(bottom, other.bottom) - fmaxf(top, other.top), 0) *
                       fmaxf(fminf(right, other.right) - fmaxf(left, other.left), 0);
    const f32 whole = area() + other.area() - shared;
    // Most pairs do not meet, and are spared the division.
    return (shared > 0 || threshold < 0) && shared / whole > threshold;
  }
};

extern "C" __global__ void __launch_bounds__(kWarps * 32)
    suppress(const f32* corners, const i64* starts, const f32* threshold_at, const i64* limit_at,
             boolean* are_kept, Box* scratch) {
  __shared__ Box candidates[kWarps * 32];
  __shared__ u32 survivors[kWarps];
  await_predecessor();
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const f32 threshold = *threshold_at;
  const i64 limit = *limit_at;
  const i64 end = starts[blockIdx.x + 1];
  Box* const kept = scratch + starts[blockIdx.x];
  i64 count = 0;
  for (i64 first = starts[blockIdx.x]; first < end; first += kWarps * 32) {
    const i64 own = first + threadIdx.x;
    const f32* from = corners + 4 * Min(own, end - 1);
    const Box box{from[0], from[1], from[2], from[3]};
    candidates[threadIdx.x] = box;
    __syncthreads();

    bool is_alive = own < end && count < limit;
    for (i64 i = 0; i < count && is_alive; i += 4) {
      EACH(j, 4) is_alive &= !box.overlaps(kept[Min(i + j, count - 1)], threshold);
    }
    u32 rivals[kWarps] = {};
    EACH(other, kWarps) {
      for (int i = 0; i < 32 && is_alive && other * 32 + i < threadIdx.x; ++i)
        rivals[other] |= u32{box.overlaps(candidates[other * 32 + i], threshold)} << i;
    }

    i64 place = 0;
    EACH(turn, kWarps) {
      if (warp == turn) {
        u32 alive = __ballot_sync(~0U, is_alive);
        for (int i = 0; i < 32; ++i) alive &= ~__ballot_sync(~0U, (alive & rivals[turn]) >> i & 1);
        survivors[turn] = alive;
        is_alive = alive >> lane & 1;
        place = count + __popc(alive & ((1U << lane) - 1));
      }
      __syncthreads();
      if (warp > turn && (survivors[turn] & rivals[turn]) != 0) is_alive = false;
      count += __popc(survivors[turn]);
    }
    if (is_alive) kept[place] = box;
    if (own < end) are_kept[own].bits = is_alive && place < limit;
  }
}
