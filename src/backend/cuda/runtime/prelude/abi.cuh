// What the host and its kernels both read. The host includes this file, and NVRTC is given its text
// with no header before it, so it uses only the language's own types.
#ifndef __CUDACC_RTC__
#pragma once
namespace onnxfuse::backend::cuda {
#endif

/// The counters by which blocks learn that they are the last to post their partial results.
inline constexpr int kMostTickets = 8192;
inline constexpr int kMostMergeLevels = 4;

/// The halves that a bulk copy takes from each row at once.
inline constexpr int kStripColumns = 64;

/// In the host's memory, where the GPU can write it.
struct FaultRecord {
  long long index;
  long long lowest;
  long long extent;  // Negative for a steering value that changed.
  int origin;
  int is_set;
};

struct Control {
  volatile FaultRecord* fault;
  unsigned has_faulted;
  unsigned tickets[kMostTickets];  // Each is zero between kernels. NOLINT(modernize-avoid-c-arrays)
};

/// A size that is known only at launch. For a dividend below 2^31 the quotient is
/// (mulhi(dividend, multiplier) + dividend) >> ceil(log2(value)).
struct Divisor {
  unsigned value;
  unsigned multiplier;

#ifdef __CUDACC_RTC__
  __device__ __forceinline__ operator unsigned() const { return value; }
#endif
};

/// A first launch of a scan writes only each chunk's total. A later one starts each chunk from the
/// scanned totals of those before it.
enum class ScanRole : unsigned char { TotalsOnly, FromIdentity, FromTotals };

#ifndef __CUDACC_RTC__
}  // namespace onnxfuse::backend::cuda
#endif
