#include "ops/operator.h"

namespace onnxfuse::ops {

Table control_flow_operators() {
  return {
      {"If", 1, "bool -> any...", {}, "then_branch:graph! else_branch:graph!", {}},
      {"Loop", 1, "int64?, bool?, any...? -> any...", {}, "body:graph!", {}},
      {"Scan",
       8,
       "int64?, any... -> any...",
       {},
       "body:graph! num_scan_inputs:int! directions:ints",
       {}},
      {"Scan",
       9,
       "any... -> any...",
       {},
       "body:graph! num_scan_inputs:int! scan_input_axes:ints scan_input_directions:ints "
       "scan_output_axes:ints scan_output_directions:ints",
       {}},
      {"SequenceMap", 17, "seq(T), any...? -> any...", {kAllTypes}, "body:graph!", {}},
  };
}

}  // namespace onnxfuse::ops
