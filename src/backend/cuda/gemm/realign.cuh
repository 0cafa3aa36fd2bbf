// Copies matrices with any strides to dense ones, whose lines are `pitch` long.
//
// Given: `Unit`, a type as wide as an element.

extern "C" __global__ void realign(const Unit* from, Unit* to, i64 count, i64 pitch, i64 inner,
                                   i64 lines, i64 length, i64 outer_stride, i64 inner_stride,
                                   i64 line_stride, i64 stride) {
  await_predecessor();
  const i64 i = thread_number(), along = i % pitch, line = i / pitch, matrix = line / lines;
  if (i >= count || along >= length) return;
  to[i] = from[matrix / inner * outer_stride + matrix % inner * inner_stride +
               line % lines * line_stride + along * stride];
}
