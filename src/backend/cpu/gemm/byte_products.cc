// Products of uint8 and int8, which the kernels take as words of four bytes along the depth.
#include "backend/cpu/gemm/rows.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend::cpu {
namespace {

using ir::Value;

constexpr int kWordBytes = 4;

// The first byte along the axis goes in the lowest bits of a word.
Value as_words(Value bytes, int axis) {
  const ir::Dim words = divide_up(bytes.size(axis), kWordBytes);
  Value fields =
      cast(pad_axis(bytes, axis, 0, words * kWordBytes - bytes.size(axis)), DType::Int32);
  if (bytes.type() == DType::Int8) fields = fields & 0xFF;
  fields = split_axis(fields, axis, {words, kWordBytes});
  const Value shifts = cast(bytes.builder().iota(kWordBytes) * 8, DType::Int32);
  return squeeze(sum(fields << along_axis(shifts, axis + 1, fields.rank()), {axis + 1}),
                 {axis + 1});
}

TableRow bytes_row(std::string_view name, std::string_view summary,
                   std::optional<Microkernels> microkernels, ThreadPool& pool,
                   PackedWeights& packed) {
  const auto lower = [](Value call) {
    return call.with_operands(
        {as_words(call.operand(0), call.rank() - 1), as_words(call.operand(1), call.rank() - 2)});
  };
  return {{.name = name,
           .kind = Implementation::Kind::Product,
           .summary = summary,
           .is_available = microkernels.has_value(),
           .accepts = [](Value call) { return !is_float(call.type()); },
           .lower = lower,
           .reads_in_place = gemm_reads_in_place},
          [&, microkernels](const Call& call, const Binder& binder) {
            return bind_matmul(call, binder, GemmKernel(*microkernels), pool, packed);
          }};
}

}  // namespace

TableRow vnni_bytes_row(ThreadPool& pool, PackedWeights& packed) {
  return bytes_row("vnni_bytes", "bytes, with AVX-512 VNNI", vnni_microkernels(), pool, packed);
}

TableRow simd_bytes_row(ThreadPool& pool, PackedWeights& packed) {
  return bytes_row("simd_bytes", "bytes, widened to 16 bits", portable_microkernels(DType::Int32),
                   pool, packed);
}

}  // namespace onnxfuse::backend::cpu
