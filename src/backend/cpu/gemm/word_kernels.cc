#include "backend/cpu/gemm/word_kernels.h"

#include "backend/cpu/gemm/rows.h"
#include "ir/encoding.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend::cpu {

using ir::Value;

bool WordKernel::accepts(Value call) const {
  return multiplies_bytes() ? !is_float(call.type()) : call.type() == row_type;
}

// Outliers take too long to find on each run, and to transpose for a shallow product.
bool WordKernel::suits(Value right, double depth) const {
  constexpr double kLeastDepthForOutliers = 48;
  return !microkernels->outliers || (right.node().is_constant && depth >= kLeastDepthForOutliers);
}

Value WordKernel::padded(Value x, int axis) const {
  const auto unit = static_cast<int64_t>(size_of(word) / size_of(row_type));
  return pad_axis(x, axis, 0, divide_up(x.size(axis), unit) * unit - x.size(axis));
}

Value WordKernel::as_words(Value x, int axis) const {
  const Value bits =
      reinterpret(padded(x, axis), multiplies_bytes() ? DType::UInt8 : DType::UInt16);
  return cast(join_fields(cast(bits, compute_type(word)), axis, bits_of(row_type),
                          bits_of(word) / bits_of(row_type)),
              word);
}

Value WordKernel::as_rows(Value x) const {
  return row_type == DType::Int8 ? cast(cast(x, DType::Int32) - 128, row_type) : x;
}

Value WordKernel::completed(Value sums, Value right, const std::vector<int>& depth) const {
  if (row_type != DType::Int8) return sums;
  const Value lacking = sum(cast(right, DType::Int32), depth) * 128;
  const bool has_columns_first = depth.back() == right.rank() - 1;
  return sums + (has_columns_first ? squeeze(lacking, depth) : lacking);
}

std::vector<WordKernel> word_kernels() {
  using enum DType;
  const auto on_x86 = [](std::optional<Microkernels> found) {
    return kIsArm ? std::nullopt : found;
  };
  const auto on_arm = [](std::optional<Microkernels> found) {
    return kIsArm ? found : std::nullopt;
  };
  return {
      {"amx_bytes", "amx_byte_images", "bytes, with AMX", UInt8, Int32, amx_microkernels(UInt8)},
      {"vnni_bytes", "vnni_byte_images", "bytes, with AVX-512 VNNI or AVX-VNNI", UInt8, Int32,
       on_x86(dot_microkernels())},
      {"i8mm_bytes", "i8mm_byte_images", "bytes, with Arm's matrix instructions", UInt8, Int64,
       i8mm_microkernels()},
      {"sdot_bytes", "sdot_byte_images", "bytes, with Arm's dot products", Int8, Int32,
       on_arm(dot_microkernels())},
      {"narrow_bytes", "narrow_byte_images",
       "bytes, in 16-bit sums with the outliers apart, with AVX2 or AVX-512", UInt8, Int32,
       narrow_sum_microkernels()},
      {"simd_bytes", "simd_byte_images", "bytes, widened to 16 bits", UInt8, Int16,
       portable_microkernels(Int16)},
      {"amx_bfloat16", "amx_bfloat16_images", "bfloat16, with AMX", BFloat16, Int32,
       amx_microkernels(BFloat16)},
      {"avx512_bfloat16", "avx512_bfloat16_images", "bfloat16, with AVX-512 BF16", BFloat16, Int32,
       bfloat16_dot_microkernels()},
  };
}

TableRow word_product_row(const WordKernel& kernel, ThreadPool& pool, PackedWeights& packed) {
  const auto lower = [kernel](Value call) {
    const int depth = call.rank() - 2;
    const Value sums =
        call.with_operands({kernel.padded(kernel.as_rows(call.operand(0)), depth + 1),
                            kernel.as_words(call.operand(1), depth)});
    return kernel.completed(sums, call.operand(1), {depth});
  };
  return {{.name = kernel.product_row,
           .kind = Implementation::Kind::Product,
           .summary = kernel.summary,
           .is_available = kernel.microkernels.has_value(),
           .accepts = [kernel](Value call) { return kernel.accepts(call); },
           .is_preferred =
               [kernel](Value call) {
                 return kernel.multiplies_bytes()
                            ? kernel.suits(call.operand(1), call.operand(0).size(-1).estimate())
                            : has_stored_weights(call);
               },
           .lower = lower,
           .reads_in_place = gemm_reads_in_place,
           .multiplies_bytes = kernel.multiplies_bytes()},
          [&, kernel](const Call& call, const Binder& binder) {
            return bind_matmul(call, binder, GemmKernel(*kernel.microkernels), pool, packed);
          }};
}

}  // namespace onnxfuse::backend::cpu
