// What the generated epilogue of a product is made of.

// Within the result, as a matrix.
struct Position {
  u32 row;
  u32 column;
};

// Unlike with `load`, the compiler may merge equal reads, such as those of a bias.
template <int kCount, int kBytes, typename T>
DEVICE Pack<T, kCount> read(const T* from) {
  constexpr int kStep = kBytes / sizeof(T);
  Pack<T, kCount> pack;
  EACH(i, kCount / kStep) {
    const Word<kBytes> word = reinterpret_cast<const Word<kBytes>*>(from)[i];
    EACH(j, kStep) pack.at[i * kStep + j] = bitcast<Pack<T, kStep>>(word).at[j];
  }
  return pack;
}

// A branch around a load would keep it from being in flight with those after it.
template <int kBytes>
DEVICE Word<kBytes> load_word_if(bool exists, const void* from, Word<kBytes> word = {}) {
  auto& to = word.parts;
#define LOAD_IF(form, ...)                                              \
  asm volatile("{\n.reg .pred exists;\nsetp.ne.b32 exists, " form "\n}" \
               : __VA_ARGS__                                            \
               : "r"(i32{exists}), "l"(from))
  if constexpr (kBytes == 16) {
    LOAD_IF("%4, 0;\n@exists ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%5];", "+r"(to[0]), "+r"(to[1]),
            "+r"(to[2]), "+r"(to[3]));
  } else if constexpr (kBytes == 8) {
    LOAD_IF("%2, 0;\n@exists ld.global.nc.v2.u32 {%0, %1}, [%3];", "+r"(to[0]), "+r"(to[1]));
  } else if constexpr (kBytes == 4) {
    LOAD_IF("%1, 0;\n@exists ld.global.nc.u32 %0, [%2];", "+r"(to[0]));
  } else if constexpr (kBytes == 2) {
    LOAD_IF("%1, 0;\n@exists ld.global.nc.u16 %0, [%2];", "+h"(to[0]));
  } else {
    u16 byte = to[0];
    LOAD_IF("%1, 0;\n@exists ld.global.nc.u8 %0, [%2];", "+h"(byte));
    to[0] = byte;
  }
#undef LOAD_IF
  return word;
}

template <int kCount, typename T>
DEVICE Pack<T, kCount> read_strided(const T* from, i64 stride) {
  Pack<T, kCount> pack;
  EACH(i, kCount) pack.at[i] = from[i * stride];
  return pack;
}

template <typename T, typename Value, int kCount>
DEVICE void store_strided(T* to, const Pack<Value, kCount>& values, i64 stride) {
  EACH(i, kCount) to[i * stride] = narrow<T>(values.at[i]);
}

// The greatest, or else the least, of the values that a thread has finished.
template <bool kIsMax>
struct RunningExtreme {
  f32 value = __uint_as_float(kIsMax ? 0xFF800000 : 0x7F800000);

  static DEVICE f32 further(f32 a, f32 b) { return kIsMax ? Max(a, b) : Min(a, b); }

  template <int kCount>
  DEVICE void take(const Pack<f32, kCount>& values, bool exist) {
    f32 furthest = value;
    EACH(i, kCount) furthest = further(furthest, values.at[i]);
    value = exist ? furthest : value;
  }

  // As integers, positive floats have their order and negative ones the reverse. NaN is posted as
  // the pattern that beats all others.
  DEVICE void post(f32* to) {
    EACH(round, 5) value = further(value, __shfl_xor_sync(~0U, value, 1 << round));
    if (threadIdx.x % 32 != 0) return;
    const u32 bits = value == value ? bitcast<u32>(value) : kIsMax ? 0x7FFFFFFF : 0xFFFFFFFF;
    if (i32(bits) >= 0) {
      i32* const place = reinterpret_cast<i32*>(to);
      kIsMax ? atomicMax(place, i32(bits)) : atomicMin(place, i32(bits));
    } else {
      u32* const place = reinterpret_cast<u32*>(to);
      kIsMax ? atomicMin(place, bits) : atomicMax(place, bits);
    }
  }
};
