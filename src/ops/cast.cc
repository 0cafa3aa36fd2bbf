#include "ops/encoding.h"
#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

Value cast_to_output(OpContext& op) {
  if (op.input(0).type() == op.output_type()) return op.input(0);
  return encode(decode(op.input(0)), op.output_type(),
                {op.flag("saturate", true), op.text("round_mode", "up")});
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
