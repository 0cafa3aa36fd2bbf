// Quantised weights, as quantized_product.cc lays them out, and their expansion in registers.
//
// Given: `Left`, the type of the rows; `kBits`, `kBlock`, `kHasOwnZeros` and
// `kCommonZero`; and `kHasLevels`, with `kLevels` as the bits of floats.

// For rows of float32, the codes are only centred, which is exact, and it is sums that are scaled.
constexpr bool kScalesSums = kIsCoded && kSame<Left, f32>;
using Expanded = Choice<kScalesSums, bf16, Left>::Type;

template <typename Half>
DEVICE u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  if constexpr (kSame<Half, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else if constexpr (__CUDA_ARCH__ < 800) {
    const auto at = [&](int shift) {
      const auto half = [&](u32 pair) { return widen(bf16{u16(pair >> shift)}); };
      return fmaf(half(a), half(b), half(c));
    };
    return narrow_pair<bf16>(at(0), at(16));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// Of weights that are read once, and would only push the rows out of the L1 cache.
template <int kBytes>
DEVICE Word<kBytes> stream_word(const void* from) {
  if constexpr (kBytes < 16) return load_word<kBytes>(from);
  Word<kBytes> word;
  u32* to = word.parts;
  if constexpr (kBytes == 16) {
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  }
  return word;
}

// A lane's share of one step of a strip. It has the columns `lane / 4` and eight further on, which
// are its two sides; and of each half of the step, the eight weights from `lane % 4 * 8`.
struct CodedPacket {
  static constexpr int kParts = kBits == 8 ? 2 : 1;
  static constexpr int kPartBytes = 4 * kBits / kParts;

  Word<kPartBytes> codes[kParts];
  // For each half: both sides' scales, then their zeros, and last the low bits of float32 scales.
  static constexpr int kParameters = (1 + kHasOwnZeros) * (1 + kScalesSums);
  Word<4 * kParameters> parameters[2];

  DEVICE f32 scale(int side, int half) const {
    const u32* parts = parameters[half].parts;
    return bitcast<f32>(__byte_perm(parts[kParameters - 1], parts[0], side == 0 ? 0x5410 : 0x7632));
  }

  DEVICE Word<16> weights(int side, int half) const {
    constexpr int kPairs = 16 / kBits;
    const u32 selector = side == 0 ? 0x1010 : 0x3232;
    const u32 scale = __byte_perm(parameters[half].parts[0], 0, selector);
    const u32 zero = __byte_perm(parameters[half].parts[kHasOwnZeros], 0, selector);
    Word<16> word;
    EACH(i, 4) {
      const int pair = 8 * side + 4 * half + i;
      const u32 fields = codes[side % kParts].parts[pair / kPairs % (kBits / kParts)];
      // Float16 has room for a code anywhere in its low byte, which saves a shift.
      const int shift = pair % kPairs * kBits;
      const int place = kSame<Expanded, f16> && !kHasLevels ? shift % 8 : 0;
      word.parts[i] = expand(fields >> (shift - place), place, scale, zero);
    }
    return word;
  }

  DEVICE void swap_halves_if(bool swaps) {
    const CodedPacket old = *this;
    EACH(part, kParts) EACH(i, kPartBytes / 4) {
      // With 2 bits, both halves of a side share a word, in which they take alternate bytes.
      const u32* from = old.codes[part].parts;
      const u32 other = kBits == 2 ? __byte_perm(from[i], 0, 0x2301) : from[i ^ kBits / 4];
      codes[part].parts[i] = swaps ? other : from[i];
    }
    EACH(half, 2) EACH(i, kParameters) {
      parameters[half].parts[i] =
          swaps ? old.parameters[1 - half].parts[i] : old.parameters[half].parts[i];
    }
  }

  // From two codes that start at bit `place` of their halves of a word.
  static DEVICE u32 expand(u32 fields, int place, u32 scale, u32 zero) {
    constexpr u32 kMask = ((1 << kBits) - 1) * 0x10001;
    constexpr u32 kSigns = 0x80008000;
    if constexpr (kHasLevels) {
      // Each lane holds one level, and a shuffle looks only at the low bits of a lane's number.
      const u32 own = narrow_pair<Expanded>(bitcast<f32>(kLevels[threadIdx.x % 16]), 0);
      const u32 pair = __byte_perm(__shfl_sync(~0U, own, fields, 16),
                                   __shfl_sync(~0U, own, fields >> 16, 16), 0x5410);
      return multiply_add_pairs<Expanded>(pair, scale, kSigns);
    }
    if constexpr (kSame<Expanded, bf16> && (kBits == 8 || __CUDA_ARCH__ < 800)) {
      const auto weight = [&](u16 code) {
        return (code - (kHasOwnZeros ? widen(bf16{u16(zero)}) : kCommonZero)) *
               (kScalesSums ? 1 : widen(bf16{u16(scale)}));
      };
      return narrow_pair<bf16>(weight(fields & kMask), weight((fields & kMask) >> 16));
    }
    // Within the power of two in which its lowest bit is worth 1, a code needs no conversion.
    const u32 power = (kSame<Expanded, f16> ? 0x6400 - (place << 10) : 0x4300) * 0x10001;
    constexpr u32 kOne = (kSame<Expanded, f16> ? 0x3C00 : 0x3F80) * 0x10001;
    const u32 offset = (power + (kHasOwnZeros ? 0 : kCommonZero * 0x10001 << place)) | kSigns;
    u32 pair;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;"
        : "=r"(pair)
        : "r"(fields), "r"(kMask << place), "r"(power));
    pair = multiply_add_pairs<Expanded>(pair, kOne, offset);
    if (kHasOwnZeros) pair = multiply_add_pairs<Expanded>(zero, kOne | kSigns, pair);
    return kScalesSums ? pair : multiply_add_pairs<Expanded>(pair, scale, kSigns);
  }
};

// The strip that starts at a column.
struct CodedStrip {
  using Packet = CodedPacket;
  static constexpr int kStepSize = 32 * sizeof Packet::codes;
  static constexpr int kBlockSize = 8 * sizeof Packet::parameters[0];

  const u8* codes;
  const u8* parameters;

  CodedStrip() = default;

  DEVICE CodedStrip(const u8* all_codes, const u8* all_parameters, const ProductSizes& sizes,
                    u32 column) {
    const u32 lane = threadIdx.x % 32, strip = column / kStripWidth;
    const u32 blocks = (sizes.steps * kCodedDepth + kBlock - 1) / kBlock;
    codes = all_codes + u64{strip} * sizes.steps * kStepSize + lane * Packet::kPartBytes;
    parameters = all_parameters + u64{strip} * blocks * kBlockSize + lane / 4 * (kBlockSize / 8);
  }

  DEVICE Packet fetch(u32 step) const {
    Packet packet;
    EACH(part, Packet::kParts) {
      packet.codes[part] = stream_word<Packet::kPartBytes>(codes + u64{step} * kStepSize +
                                                           part * 32 * Packet::kPartBytes);
    }
    EACH(half, 2) {
      const u32 depth = step * kCodedDepth + half * 32 + (kBlock % 32 ? threadIdx.x % 4 * 8 : 0);
      packet.parameters[half] =
          half == 1 && kBlock % kCodedDepth == 0
              ? packet.parameters[0]
              : load_word<kBlockSize / 8>(parameters + u64{depth / kBlock} * kBlockSize);
    }
    return packet;
  }
};
