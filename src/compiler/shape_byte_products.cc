#include "compiler/passes.h"
#include "core/util.h"
#include "ir/exact_product.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Dim;
using ir::Value;

constexpr int kWordBytes = 4;

// The first byte along the axis goes in the lowest bits of a word.
Value as_words(Value bytes, int axis) {
  const Dim words = divide_up(bytes.size(axis), kWordBytes);
  Value fields =
      cast(pad_axis(bytes, axis, 0, words * kWordBytes - bytes.size(axis)), DType::Int32);
  if (bytes.type() == DType::Int8) fields = fields & 0xFF;
  fields = split_axis(fields, axis, {words, kWordBytes});
  const Value shifts = cast(bytes.builder().iota(kWordBytes) * 8, DType::Int32);
  return squeeze(sum(fields << along_axis(shifts, axis + 1, fields.rank()), {axis + 1}),
                 {axis + 1});
}

}  // namespace

ir::Program shape_byte_products(const ir::Program& program, const Target& target) {
  const auto rule = [&](ir::Builder& builder, const ir::Node& node,
                        const ir::Values& operands) -> std::optional<Value> {
    if (!node.is<ir::MatMul>() || node.operand(0).type != DType::UInt8) return std::nullopt;
    const int last = node.rank() - 1;
    if (target.has_own_gemm) {
      return builder.add(node.primitive, node.type, node.shape,
                         {as_words(operands[0], last), as_words(operands[1], last - 1)});
    }
    return ir::exact_product(operands[0].size(last), 1, [&](DType type, Dim start, Dim count) {
      return matmul(slice(cast(operands[0], type), last, start, count),
                    slice(cast(operands[1], type), last - 1, start, count));
    });
  };
  return rewrite(program, rule);
}

}  // namespace onnxfuse::compiler
