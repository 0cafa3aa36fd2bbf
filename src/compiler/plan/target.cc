#include "compiler/plan/target.h"

#include "core/util.h"

namespace onnxfuse::compiler {

const Implementation* Target::choose(ir::Value call) const {
  std::vector<const Implementation*> able;
  for (const Implementation& row : implementations) {
    if (kTensorFloat8s.has(call.operand(0).type()) && !row.multiplies_float8) continue;
    if (!row.is_available || row.kind != kind_of(call.node().primitive) || !row.accepts(call))
      continue;
    if (contains(forced, row.name)) return &row;
    able.push_back(&row);
  }
  for (const Implementation* row : able) {
    if (row->is_preferred(call)) return row;
  }
  return able.empty() ? nullptr : able[0];
}

const Implementation* Target::find(const ir::Primitive& primitive) const {
  const auto row =
      std::ranges::find(implementations, implementation_of(primitive), &Implementation::name);
  return row == implementations.end() ? nullptr : &*row;
}

}  // namespace onnxfuse::compiler
