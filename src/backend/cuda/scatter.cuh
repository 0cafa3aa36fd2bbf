// Given: `T`, and `Combine(old, update)`. Updates of one row are neighbours, and the thread of the
// first applies them all, in order.

extern "C" __global__ void scatter(const i64* rows, const T* updates, T* data, i64 count,
                                   i64 width) {
  await_predecessor();
  const i64 column = thread_number() % width;
  i64 i = thread_number() / width;
  if (i >= count) return;
  const i64 row = rows[i];
  if (row < 0 || (i > 0 && rows[i - 1] == row)) return;
  T value = data[row * width + column];
  for (; i < count && rows[i] == row; ++i) value = Combine(value, updates[i * width + column]);
  data[row * width + column] = value;
}
