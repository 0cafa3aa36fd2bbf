// Stored types, and moving them between memory and registers.

#define DEVICE __device__ __forceinline__
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f32 = float;
using f64 = double;

struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct boolean {
  u8 bits;
};

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;

template <bool kCondition, typename A, typename B>
struct Choice {
  using Type = A;
};
template <typename A, typename B>
struct Choice<false, A, B> {
  using Type = B;
};

template <typename To, typename From>
DEVICE To bitcast(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

// A kernel may start while the one before it drains, which hides the latency of its launch. It
// must call this before it touches memory.
DEVICE void await_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n\tgriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

DEVICE i64 thread_number() { return i64{blockIdx.x} * blockDim.x + threadIdx.x; }

// The last position short of `end` that is whole steps from `first`, which is less than a step.
// Going back from there ends by wrapping around.
template <typename Index>
DEVICE Index last_round(Index first, Index end, Index step) {
  return first < end ? first + (end - 1 - first) / step * step : end;
}

// From a stored type to its compute type.

template <typename T>
DEVICE T widen(T value) {
  return value;
}

DEVICE f32 widen(f16 value) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

DEVICE f32 widen(bf16 value) { return __uint_as_float(u32{value.bits} << 16); }
DEVICE i32 widen(boolean value) { return value.bits != 0; }

// Two halves of type `T` in one word, `low` first.
template <typename T>
DEVICE u32 narrow_pair(f32 low, f32 high) {
  u32 result;
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  }
#else
  const auto bits = [](f32 value) -> u32 {
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
    const u32 word = __float_as_uint(value);
    return kSame<T, f16>    ? half
           : value != value ? 0x7FC0
                            : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
  };
  result = bits(low) | bits(high) << 16;
#endif
  return result;
}

template <typename T>
constexpr bool kIsHalf = kSame<T, f16> || kSame<T, bf16>;

template <typename T, typename Value>
DEVICE T narrow(Value value) {
  if constexpr (kIsHalf<T>) {
    return {static_cast<u16>(narrow_pair<T>(value, 0))};
  } else if constexpr (kSame<T, boolean>) {
    return {static_cast<u8>(value)};
  } else {
    return static_cast<T>(value);
  }
}

// Elements that lie side by side in memory.
template <typename T, int kCount>
struct Pack {
  T at[kCount];
};

template <int kBytes>
struct alignas(kBytes) Word {
  u32 parts[kBytes / 4];
};
template <>
struct Word<2> {
  u16 parts[1];
};
template <>
struct Word<1> {
  u8 parts[1];
};

// Volatile, so that the compiler cannot sink a load to its use: all must be in flight together.
template <int kBytes>
DEVICE Word<kBytes> load_word(const void* from) {
  Word<kBytes> word;
  auto& to = word.parts;
  if constexpr (kBytes == 16) {
    asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  } else if constexpr (kBytes == 8) {
    asm volatile("ld.global.nc.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
  } else if constexpr (kBytes == 4) {
    asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
  } else if constexpr (kBytes == 2) {
    asm volatile("ld.global.nc.u16 %0, [%1];" : "=h"(to[0]) : "l"(from));
  } else {
    u16 byte;
    asm volatile("ld.global.nc.u8 %0, [%1];" : "=h"(byte) : "l"(from));
    to[0] = byte;
  }
  return word;
}

// Also has the 256 bytes around the word fetched into L2, as one visit to DRAM, for other warps.
DEVICE Word<16> load_word_and_neighbours(const void* from) {
#if __CUDA_ARCH__ >= 800
  Word<16> word;
  auto& to = word.parts;
  asm volatile("ld.global.nc.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "l"(from));
  return word;
#else
  return load_word<16>(from);
#endif
}

// Narrow elements at any address, from the aligned words that hold them.
template <int kCount, typename T>
DEVICE Pack<T, kCount> load_shifted(const T* from) {
  constexpr int kWords = kCount * sizeof(T) / 4;
  const u32 lead = reinterpret_cast<u64>(from) % 4;
  const u32* aligned = reinterpret_cast<const u32*>(reinterpret_cast<const u8*>(from) - lead);
  u32 words[kWords + 1];
  EACH(i, kWords) words[i] = load_word<4>(aligned + i).parts[0];
  words[kWords] = load_word<4>(aligned + kWords - (lead == 0)).parts[0];
  Pack<u32, kWords> shifted;
  EACH(i, kWords) shifted.at[i] = __funnelshift_r(words[i], words[i + 1], 8 * lead);
  return bitcast<Pack<T, kCount>>(shifted);
}

// The first `count` elements, in words of `kBytes` if that is all of them. The rest are zero.
template <int kCount, int kBytes, bool kPrefetches = false, typename T>
DEVICE Pack<T, kCount> load(const T* from, int count = kCount) {
  constexpr int kStep = kBytes / sizeof(T);
  Pack<T, kCount> pack = {};
  if constexpr (kBytes < 4 && sizeof pack % 4 == 0 && sizeof pack >= 8) {
    if (count == kCount) return load_shifted<kCount>(from);
  }
  if constexpr (kPrefetches && sizeof pack == 16 && kBytes == 16) {
    if (count == kCount) return bitcast<Pack<T, kCount>>(load_word_and_neighbours(from));
  }
  if (count == kCount) {
    EACH(i, kCount / kStep) {
      const auto part = bitcast<Pack<T, kStep>>(load_word<kBytes>(from + i * kStep));
      EACH(j, kStep) pack.at[i * kStep + j] = part.at[j];
    }
  } else {
    EACH(i, kCount) if (i < count) pack.at[i] = bitcast<T>(load_word<sizeof(T)>(from + i));
  }
  return pack;
}

// An element that is on the given side of an aligned pair, if `kIsPaired`. The compiler then makes
// one load of those for both sides.
template <bool kIsPaired, typename T>
DEVICE T one_of_pair(const T* from, int side) {
  if (!kIsPaired) return *from;
  return bitcast<Pack<T, 2>>(*reinterpret_cast<const Word<2 * sizeof(T)>*>(from - side)).at[side];
}

template <int kBytes, typename T, typename Value, int kCount>
DEVICE void store(T* to, const Pack<Value, kCount>& values, int count = kCount) {
  constexpr int kStep = kBytes / sizeof(T);
  if (count != kCount) {
    EACH(i, kCount) if (i < count) to[i] = narrow<T>(values.at[i]);
    return;
  }
  EACH(i, kCount / kStep) {
    const Value* from = values.at + i * kStep;
    Word<kBytes> word;
    if constexpr (kIsHalf<T> && kStep > 1) {
      EACH(j, kStep / 2) word.parts[j] = narrow_pair<T>(from[2 * j], from[2 * j + 1]);
    } else {
      Pack<T, kStep> part;
      EACH(j, kStep) part.at[j] = narrow<T>(from[j]);
      word = bitcast<Word<kBytes>>(part);
    }
    reinterpret_cast<Word<kBytes>*>(to)[i] = word;
  }
}

// Filled along its rows, and read down its columns. A row is an odd number of banks long.
template <typename T, int kHeight, int kWidth, int kThreads>
struct TransposedTile {
  static constexpr int kBank = sizeof(T) < 4 ? 4 / sizeof(T) : 1;

  T at[kHeight][(kWidth / kBank | 1) * kBank];

  template <typename Address>
  DEVICE void fill(Address address) {
    constexpr int kEach = kHeight * kWidth / kThreads;
    const auto place = [](int i) -> u32 { return i * kThreads + threadIdx.x; };
    T elements[kEach];
    EACH(i, kEach)
    elements[i] = load<1, sizeof(T)>(address(place(i) / kWidth, place(i) % kWidth)).at[0];
    EACH(i, kEach) at[place(i) / kWidth][place(i) % kWidth] = elements[i];
    __syncthreads();
  }

  // A place counts along the rows.
  DEVICE T& operator[](u32 place) { return at[place / kWidth][place % kWidth]; }

  template <typename Store>
  DEVICE void drain(Store store) {
    __syncthreads();
    EACH(i, (kHeight * kWidth + kThreads - 1) / kThreads) {
      const u32 turn = i * kThreads + threadIdx.x, place = turn % kHeight * kWidth + turn / kHeight;
      if (turn < kHeight * kWidth) store(place, (*this)[place]);
    }
  }
};

// A block's part of a matrix of positions. Places are as in a `TransposedTile`.
template <typename Index, int kHeight, int kWidth>
struct KeptTile {
  Index top, left, rows, columns;

  DEVICE bool has(u32 place) const {
    return top + place / kWidth < rows && left + place % kWidth < columns;
  }
  DEVICE Index position(u32 place) const {
    return (top + place / kWidth) * columns + left + place % kWidth;
  }
};

DEVICE u32 operator/(u32 dividend, Divisor divisor) {
  return (__umulhi(dividend, divisor.multiplier) + dividend) >> (32 - __clz(divisor.value - 1));
}

DEVICE u32 operator%(u32 dividend, Divisor divisor) {
  return dividend - dividend / divisor * divisor.value;
}

// Only the first fault is recorded, until the host has seen it.
__device__ __noinline__ void report_fault(Control* control, i32 origin, i64 index, i64 lowest,
                                          i64 extent) {
  if (atomicExch(&control->has_faulted, 1) != 0) return;
  control->fault->index = index;
  control->fault->lowest = lowest;
  control->fault->extent = extent;
  control->fault->origin = origin;
  __threadfence_system();
  control->fault->is_set = 1;
}
