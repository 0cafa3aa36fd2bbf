#include "backend/cpu/attention/score_rows.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/attention/score_rows.cc"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/simd_math-inl.h"
#include "core/util.h"

HWY_BEFORE_NAMESPACE();
namespace onnxfuse::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kCount = kLanes<float>;
constexpr Tag<float> kFloatTag;

// Four keys at once share the work of summing across lanes.
constexpr int kKeysAtOnce = 4;

// The processor's own prefetching stops at each page, which holds only a few keys.
constexpr int64_t kKeysAhead = 16;

HWY_INLINE void store_sums(const std::array<Floats, kKeysAtOnce>& totals, float* out) {
#if HWY_TARGET == HWY_SCALAR
  for (const Floats total : totals) *out++ = hn::GetLane(total);
#else
  const auto interleaved_sum = [](Floats a, Floats b) {
    return hn::InterleaveLower(kFloatTag, a, b) + hn::InterleaveUpper(kFloatTag, a, b);
  };
  // Each four lanes now hold a part of every total, in order.
  std::array<float, kCount> parts;
  hn::StoreU(
      interleaved_sum(interleaved_sum(totals[0], totals[2]), interleaved_sum(totals[1], totals[3])),
      kFloatTag, parts.data());
  const hn::Full128<float> four;
  auto sums = hn::LoadU(four, parts.data());
  for (int64_t i = 4; i < kCount; i += 4) sums = sums + hn::LoadU(four, parts.data() + i);
  hn::StoreU(sums, four, out);
#endif
}

template <typename Key, int kRows>
HWY_INLINE void multiply_four_keys(const std::array<const Key*, kKeysAtOnce>& keys,
                                   const float* queries, int64_t depth, float* out,
                                   int64_t out_stride) {
  std::array<std::array<Floats, kKeysAtOnce>, kRows> totals;
#pragma GCC unroll 8
  for (int i = 0; i < kRows * kKeysAtOnce; ++i) totals[i % kRows][i / kRows] = floats(0);
  for (int64_t k = 0; k < depth; k += kCount) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows * kKeysAtOnce; ++i) {
      Floats& total = totals[i % kRows][i / kRows];
      total = hn::MulAdd(load(kFloatTag, keys[i / kRows] + k),
                         hn::LoadU(kFloatTag, queries + i % kRows * depth + k), total);
    }
  }
#pragma GCC unroll 2
  for (int row = 0; row < kRows; ++row) store_sums(totals[row], out + row * out_stride);
}

template <typename Key>
void multiply_keys(const KeyProducts& products) {
  const auto [queries, rows, depth, bytes, key_stride, count, out, out_stride] = products;
  for (int64_t first = 0; first < count; first += kKeysAtOnce) {
    std::array<const Key*, kKeysAtOnce> keys;
    for (int i = 0; i < kKeysAtOnce; ++i) {
      keys[i] = reinterpret_cast<const Key*>(bytes) + std::min(first + i, count - 1) * key_stride;
      for (int64_t k = 0; k < depth; k += 64 / sizeof(Key))
        __builtin_prefetch(keys[i] + kKeysAhead * key_stride + k);
    }
    for (int64_t row = 0; row < rows; row += 2) {
      float* const to = out + row * out_stride + first;
      row + 1 < rows
          ? multiply_four_keys<Key, 2>(keys, queries + row * depth, depth, to, out_stride)
          : multiply_four_keys<Key, 1>(keys, queries + row * depth, depth, to, out_stride);
    }
  }
}

void scale(float* values, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += kCount)
    hn::StoreU(hn::LoadU(kFloatTag, values + i) * floats(factor), kFloatTag, values + i);
}

// e^x for x <= 0. A general exponential takes half as long again, to be as accurate for weights
// that hardly count. The smallest are dropped, for their products would be slow denormals.
HWY_INLINE Floats weight_of(Computed x) {
  const Computed rounder = kRounder + 127;
  const Computed rounded = mul_add(x, kLog2E, rounder);
  const Computed power = polynomial(mul_add(x, kLog2E, rounder - rounded), 0.0013264727F,
                                    0.009671513F, 0.055507336F, 0.24022242F, 0.693147F, 1.0F);
  return hn::IfThenZeroElse(x.lanes < floats(-64), (power * shift_left<23>(rounded)).lanes);
}

void turn_into_weights(RunningSoftmax& softmax, float* scores, int64_t count, float* mixed,
                       int64_t width) {
  std::fill(scores + count, scores + round_up(count, 4 * kCount), -HUGE_VALF);
  // A NaN may escape the maximum, but not the sum.
  std::array<Floats, 4> highests;
  highests.fill(floats(softmax.highest));
  for (int64_t i = 0; i < count; i += 4 * kCount) {
#pragma GCC unroll 4
    for (int way = 0; way < 4; ++way)
      highests[way] = hn::Max(hn::LoadU(kFloatTag, scores + i + way * kCount), highests[way]);
  }
  const Floats highest = hn::MaxOfLanes(
      kFloatTag, hn::Max(hn::Max(highests[0], highests[1]), hn::Max(highests[2], highests[3])));

  const Floats base = hn::IfThenZeroElse(highest == floats(-HUGE_VALF), highest);
  if (softmax.total != 0 && hn::GetLane(highest) != softmax.highest) {
    const float shrinkage = hn::GetLane(weight_of(floats(softmax.highest) - base));
    softmax.total *= shrinkage;
    scale(mixed, width, shrinkage);
  }
  Floats total = floats(0);
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; i += kCount) {
    const Floats weights = weight_of(hn::LoadU(kFloatTag, scores + i) - base);
    hn::StoreU(weights, kFloatTag, scores + i);
    total = total + weights;
  }
  softmax = {hn::GetLane(highest), softmax.total + hn::GetLane(hn::SumOfLanes(kFloatTag, total))};
}

}  // namespace

ScoreRoutines score_routines_for(DType keys) {
  return {keys == DType::Float16    ? multiply_keys<Float16>
          : keys == DType::BFloat16 ? multiply_keys<BFloat16>
                                    : multiply_keys<float>,
          turn_into_weights, scale};
}

}  // namespace onnxfuse::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace onnxfuse::backend::cpu {

HWY_EXPORT(score_routines_for);

ScoreRoutines find_score_routines(DType keys) {
  return HWY_DYNAMIC_DISPATCH(score_routines_for)(keys);
}

}  // namespace onnxfuse::backend::cpu
#endif
