#include "ir/encoding.h"
#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

Value cast_to_output(OpContext& op) {
  if (op.input(0).type() == op.output_type()) return op.input(0);
  Value x = decode(op.input(0));
  // The standard leaves a float that is out of range undefined. Its tests of the newest Cast and
  // CastLike expect 0, and those of earlier Casts expected a wrap.
  const bool is_newest = op.opset() >= (op.has("to") ? 28 : 25);
  if (is_newest && is_float(x.type()) && kTinyIntegers.has(op.output_type())) {
    const Value whole = cast(x, DType::Int32);
    x = where(equal(decode(encode(whole, op.output_type())), whole), whole, 0);
  }
  return encode(x, op.output_type(), {op.flag("saturate", true), op.text("round_mode", "up")});
}

Value bit_cast(OpContext& op) {
  if (bits_of(op.input(0).type()) != bits_of(op.output_type())) {
    op.reject("{}, does not have as many bits as {}", op.describe(0), name_of(op.output_type()));
  }
  return reinterpret(op.input(0), op.output_type());
}

}  // namespace

Table cast_operators() {
  return {
      {"Cast",
       6,
       "T -> U=@to",
       {kAllTypes, kAllTypes},
       "to:int! saturate:int round_mode:up|down|nearest",
       cast_to_output},
      {"CastLike",
       15,
       "T, U -> U",
       {kAllTypes, kAllTypes},
       "saturate:int round_mode:up|down|nearest",
       cast_to_output},
      {"BitCast", 26, "T -> U=@to", {kAllTypes, kAllTypes}, "to:int!", bit_cast},
  };
}

}  // namespace onnxfuse::ops
