#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

Value cast_to_output(Call& op) { return cast(op.input(0), op.output_type()); }

}  // namespace

Table cast_operators() {
  return {
      {"Cast",
       6,
       "T -> U=@to",
       {kComputable, kComputable},
       "to:int! saturate:int round_mode:up|down|nearest",
       cast_to_output},
      {"CastLike",
       15,
       "T, U -> U",
       {kComputable, kComputable},
       "saturate:int round_mode:up|down|nearest",
       cast_to_output},
  };
}

}  // namespace onnxfuse::ops
