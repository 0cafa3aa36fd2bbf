// Given: `Unit`, a type as wide as the alignment of both addresses allows.

extern "C" __global__ void copy(const Unit* from, Unit* to, i64 count) {
  await_predecessor();
  const i64 i = thread_number();
  if (i < count) to[i] = from[i];
}
