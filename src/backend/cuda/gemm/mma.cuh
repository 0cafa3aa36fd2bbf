// The parts of a main loop on any GPU: copies to shared memory, and products by single warps.

// A float32 that a product may round to 10 bits.
struct tf32 {
  f32 value;
};

struct e4m3 {
  u8 bits;
};
struct e5m2 {
  u8 bits;
};

// Tensor cores keep few digits of a sum of these, so long sums are made in registers.
template <typename T>
constexpr bool kIsFloat8 = kSame<T, e4m3> || kSame<T, e5m2>;

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Starts to copy the first `bytes` of a word, and to clear the rest. A cached copy suits words that
// the block will ask for again.
template <bool kIsCached = false>
DEVICE void fetch_word(void* to, const void* from, int bytes) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kIsCached) {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes));
  } else {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes));
  }
#else
  *static_cast<Word<16>*>(to) = bytes == 16 ? load_word<16>(from) : Word<16>{};
#pragma unroll 1
  for (int i = 0; i < bytes % 16; ++i) static_cast<u8*>(to)[i] = static_cast<const u8*>(from)[i];
#endif
}

DEVICE void end_fetches() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the last `kLeft` batches.
template <int kLeft>
DEVICE void await_fetches() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
#endif
  __syncthreads();
}

// Four matrices of 8 words. Each lane names one word, and gets a part of each matrix.
template <bool kTransposes>
DEVICE Pack<u32, 4> load_matrices(const void* word) {
  Pack<u32, 4> words;
  auto& [a, b, c, d] = words.at;
  if constexpr (kTransposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(shared_address(word)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(shared_address(word)));
  }
  return words;
}

template <typename Left>
constexpr bool kHasTensorCores = kSame<Left, f16> || (!kSame<Left, f32> && __CUDA_ARCH__ >= 800);

// As `multiply_fragments`, but half as deep.
template <typename Half>
DEVICE void multiply_short_fragments(f32 (&upper)[2], f32 (&lower)[2], u32 a0, u32 a1, u32 b) {
#define MULTIPLY(types)                                                \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." types                    \
      ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"       \
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) \
      : "r"(a0), "r"(a1), "r"(b))
  if constexpr (kSame<Half, f16>) {
    MULTIPLY("f16.f16");
  } else {
    MULTIPLY("bf16.bf16");
  }
#undef MULTIPLY
}

// The addend has a register of its own. Where it shares the result's, NVRTC 12.4 doubles the sums.
template <typename Float8>
DEVICE Pack<f32, 4> float8_products(Pack<u32, 4> a, u32 b0, u32 b1) {
  Pack<f32, 4> sums;
#define MULTIPLY(types)                                                          \
  asm("mma.sync.aligned.m16n8k32.row.col.f32." types                             \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};" \
      : "=f"(sums.at[0]), "=f"(sums.at[1]), "=f"(sums.at[2]), "=f"(sums.at[3])   \
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1), "f"(0.0F))
  if constexpr (kSame<Float8, e4m3>) {
    MULTIPLY("e4m3.e4m3");
  } else {
    MULTIPLY("e5m2.e5m2");
  }
#undef MULTIPLY
  return sums;
}

// Adds 16 rows times 8 columns, 32 bytes deep. A lane has two totals of row `lane / 4`, and two of
// the row eight below.
template <typename Left, typename Total>
DEVICE void multiply_fragments(Total (&upper)[2], Total (&lower)[2], Pack<u32, 4> a, u32 b0,
                               u32 b1) {
#define MULTIPLY(form, kind)                                                                      \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : kind(upper[0]), kind(upper[1]), kind(lower[0]), kind(lower[1])                            \
      : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))
  if constexpr (kSame<Left, f16> && __CUDA_ARCH__ < 800) {
    multiply_short_fragments<Left>(upper, lower, a.at[0], a.at[1], b0);
    multiply_short_fragments<Left>(upper, lower, a.at[2], a.at[3], b1);
  } else if constexpr (kSame<Left, f16>) {
    MULTIPLY("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kSame<Left, bf16>) {
    MULTIPLY("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kSame<Left, tf32>) {
    MULTIPLY("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (kIsFloat8<Left>) {
    const Pack<f32, 4> sums = float8_products<Left>(a, b0, b1);
    EACH(i, 2) upper[i] += sums.at[i], lower[i] += sums.at[2 + i];
  } else {
    MULTIPLY("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  }
#undef MULTIPLY
}
