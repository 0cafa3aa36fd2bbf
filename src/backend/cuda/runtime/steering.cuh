// Faults unless the `bytes` of `value` are those of `expected`, little end first.
extern "C" __global__ void check_steering(Control* control, i32 origin, const u8* value,
                                          u64 expected, i32 bytes) {
  await_predecessor();
  for (int i = 0; i < bytes; ++i) {
    if (value[i] != static_cast<u8>(expected >> 8 * i)) report_fault(control, origin, 0, 0, -1);
  }
}
