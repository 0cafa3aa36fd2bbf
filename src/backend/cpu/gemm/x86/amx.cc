// The microkernels for AMX, whose eight registers each hold 16 rows of 16 words.
#include "backend/cpu/gemm/microkernel.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "backend/cpu/simd/routines.h"

namespace onnxfuse::backend::cpu {
namespace {

constexpr int kSide = 16;
constexpr int kSideBytes = 4 * kSide;
constexpr int kAmxRows = 2 * kSide;
constexpr int kAmxVectors = 4;

// The rows of a tile then stay in the L1 cache while the panel streams past them.
constexpr int64_t kAmxDepth = 256;

// The compiler's own intrinsics take no template argument for a register, and do not tell it that
// they touch memory.
template <int kRegister>
struct TileRegister {
  static void clear() { asm volatile("tilezero %%tmm%c0" ::"i"(kRegister)); }

  static void load(const std::byte* from, int64_t stride) {
    asm volatile("tileloadd (%1,%2,1), %%tmm%c0" ::"i"(kRegister), "r"(from), "r"(stride)
                 : "memory");
  }

  static void stream(const std::byte* from, int64_t stride) {
    asm volatile("tileloaddt1 (%1,%2,1), %%tmm%c0" ::"i"(kRegister), "r"(from), "r"(stride)
                 : "memory");
  }

  static void store(std::byte* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,1)" ::"i"(kRegister), "r"(to), "r"(stride)
                 : "memory");
  }

  template <bool kIsFloat, int kLeft, int kRight>
  static void add_product() {
    if constexpr (kIsFloat) {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kRegister), "i"(kLeft),
                   "i"(kRight));
    } else {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kRegister), "i"(kLeft),
                   "i"(kRight));
    }
  }
};

// Another library may have given this thread's registers other shapes. Reading them is far quicker
// than setting them.
[[gnu::target("avx512f")]] void shape_registers() {
  struct alignas(64) Shapes {
    uint8_t palette = 1;
    std::array<uint8_t, 15> reserved{};
    std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
    std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Shapes kWanted;
  Shapes present;
  asm volatile("sttilecfg %0" : "=m"(present));
  if (_mm512_cmpneq_epi32_mask(_mm512_load_si512(&present), _mm512_load_si512(&kWanted)) != 0)
    asm volatile("ldtilecfg %0" ::"m"(kWanted));
}

// Up to two registers of rows, times up to two of columns from `first_vector` on.
template <bool kIsFloat, int kDown, int kAcross>
void multiply_square(const MicroProduct& product, int64_t first_vector) {
  const auto for_each_total = [](auto action) {
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      (action.template operator()<kIndex / kAcross, kIndex % kAcross>(), ...);
    }(std::make_integer_sequence<int, kDown * kAcross>());
  };
  const int64_t out_bytes = 4 * product.out_stride;
  const auto out = [&](int64_t i, int64_t j) {
    return product.out + i * kSide * out_bytes + (first_vector + j) * kSideBytes;
  };
  for_each_total([&]<int kI, int kJ>() {
    using Total = TileRegister<2 * kI + kJ>;
    product.accumulates ? Total::load(out(kI, kJ), out_bytes) : Total::clear();
  });

  const int64_t row_bytes = product.row_bytes;
  const int64_t panel_bytes = 4 * product.panel_stride;
  const std::byte* rows = product.rows[0] + 4 * product.skipped;
  const std::byte* panel = product.panel + first_vector * kSideBytes;
  // Each half of the panel's width fetches half of what lies ahead.
  const std::byte* ahead = product.prefetch + first_vector / 2 * product.depth / 2 * kCacheLine;
  for (int64_t left = product.depth; left > 0; left -= kSide) {
    for_each_total([&]<int kI, int kJ>() {
      if (kJ == 0) TileRegister<4 + kI>::load(rows + row_bytes * kI * kSide, row_bytes);
      if (kI == 0) TileRegister<6 + kJ>::stream(panel + int64_t{kJ} * kSideBytes, panel_bytes);
      TileRegister<2 * kI + kJ>::template add_product<kIsFloat, 4 + kI, 6 + kJ>();
    });
#pragma GCC unroll 8
    for (int line = 0; line < kSide / 2; ++line, ahead += kCacheLine)
      __builtin_prefetch(ahead, 0, 2);
    rows += kSideBytes;
    panel += kSide * panel_bytes;
  }
  for_each_total(
      [&]<int kI, int kJ>() { TileRegister<2 * kI + kJ>::store(out(kI, kJ), out_bytes); });
}

template <bool kIsFloat, int kDown, int kVectors>
void multiply_squares(const MicroProduct& product) {
  shape_registers();
  multiply_square<kIsFloat, kDown, std::min(kVectors, 2)>(product, 0);
  if constexpr (kVectors > 2) multiply_square<kIsFloat, kDown, kVectors - 2>(product, 2);
}

[[gnu::target("avx512f")]] void copy_words(Rows rows, int64_t words, std::byte* to,
                                           int64_t row_bytes) {
  const auto tail = static_cast<__mmask16>((1U << (words % kSide)) - 1);
  const int64_t whole_bytes = words / kSide * kSideBytes;
  const int64_t last_line = (words * rows.segments - 1) / kSide * kSideBytes;
  for (int64_t row = 0; row < rows.count; ++row, to += row_bytes) {
    _mm512_storeu_si512(to + last_line, _mm512_setzero_si512());
    for (int64_t segment = 0; segment < rows.segments; ++segment) {
      const std::byte* from = rows.pointers[segment * rows.count + row];
      std::byte* const place = to + 4 * segment * words;
      for (int64_t i = 0; i < whole_bytes; i += kSideBytes)
        _mm512_storeu_si512(place + i, _mm512_loadu_si512(from + i));
      if (tail == 0) continue;
      _mm512_mask_storeu_epi32(place + whole_bytes, tail,
                               _mm512_maskz_loadu_epi32(tail, from + whole_bytes));
    }
  }
}

template <bool kIsFloat>
Microkernels make_amx() {
  static constexpr auto kTable = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array<Microkernel, sizeof...(kIndex)>{
        multiply_squares<kIsFloat, kIndex / kAmxVectors / kSide + 1, kIndex % kAmxVectors + 1>...};
  }(std::make_integer_sequence<int, kAmxRows * kAmxVectors>());
  return {kAmxRows, kAmxVectors, kSide, kTable.data(), 4, copy_words, kSide, kAmxDepth};
}

// Linux gives a process the registers only once it has asked.
bool may_use_amx() {
  constexpr unsigned kBfloat16TilesAndBytes = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  std::array<unsigned, 4> leaf{};
  __get_cpuid_count(7, 0, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  return (leaf[3] & kBfloat16TilesAndBytes) == kBfloat16TilesAndBytes &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace

std::optional<Microkernels> amx_microkernels(DType row_type) {
  // Asking Highway for its targets would undo a cap on the instruction set.
  static const bool kHasAmx = vector_bytes() == kVectorBytes && may_use_amx();
  if (!kHasAmx) return std::nullopt;
  return row_type == DType::BFloat16 ? make_amx<true>() : make_amx<false>();
}

}  // namespace onnxfuse::backend::cpu
#else
namespace onnxfuse::backend::cpu {

std::optional<Microkernels> amx_microkernels(DType /*row_type*/) { return std::nullopt; }

}  // namespace onnxfuse::backend::cpu
#endif
