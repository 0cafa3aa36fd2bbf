#include "runtime/session/work.h"

#include <map>
#include "backend/space.h"
#include "core/util.h"

namespace onnxfuse::runtime {
namespace {

using compiler::Call;
using compiler::Instruction;
using compiler::Kernel;
using compiler::Plan;

// For each instruction, a bit for each axis along which it differs. Gathered loads differ wherever
// their indices do.
std::vector<uint64_t> varying_axes(const Kernel& kernel, const backend::Space& space) {
  std::vector<uint64_t> masks;
  for (const Instruction& instruction : kernel.code) {
    uint64_t mask = 0;
    for (const int operand : instruction.operands)
      mask |= operand != compiler::kNone ? masks[operand] : 0;
    for (int axis = 0; axis < length(space.axes); ++axis) {
      if (instruction.access != compiler::kNone &&
          space.axes[axis].strides[instruction.access] != 0)
        mask |= uint64_t{1} << axis;
      if (instruction.kind == Instruction::Kind::Reduce && space.axes[axis].is_reduced)
        mask &= ~(uint64_t{1} << axis);
    }
    masks.push_back(mask);
  }
  return masks;
}

int64_t positions(const backend::Space& space, uint64_t axes) {
  int64_t count = 1;
  for (size_t axis = 0; axis < space.axes.size(); ++axis)
    count *= (axes >> axis & 1) != 0 ? space.axes[axis].extent : 1;
  return count;
}

/// The elements of one buffer that a kernel touches. Its accesses may overlap, as the taps of a
/// window do, but together cover no more than the stretch that they lie in.
struct Coverage {
  int64_t visits = 0;
  int64_t begin = INT64_MAX;
  int64_t end = 0;
};

void add_kernel(const Plan& plan, const Kernel& kernel, const ir::Sizes& sizes, Work& work) {
  const backend::Space space(kernel, sizes);
  const std::vector<uint64_t> axes = varying_axes(kernel, space);
  std::map<int, Coverage> coverages;
  for (int i = 0; i < length(kernel.code); ++i) {
    const Instruction& instruction = kernel.code[i];
    if (instruction.kind == Instruction::Kind::Map) work.operations += positions(space, axes[i]);
    if (instruction.kind == Instruction::Kind::Reduce)
      work.operations += positions(space, axes[instruction.operands[0]]);
    if (instruction.access == compiler::kNone || kernel.access_of(i).buffer < 0) continue;

    const compiler::Access& access = kernel.access_of(i);
    const int64_t size = product_of(sizes(plan.buffers[access.buffer].shape));
    const bool is_gathered =
        instruction.kind == Instruction::Kind::Load && instruction.operands[0] != compiler::kNone;
    int64_t begin = sizes(access.offset);
    int64_t end = begin + 1;
    for (const backend::Space::Axis& axis : space.axes) {
      const int64_t reach = axis.strides[instruction.access] * (axis.extent - 1);
      (reach < 0 ? begin : end) += reach;
    }
    Coverage& coverage = coverages[access.buffer];
    coverage.visits += is_gathered
                           ? positions(space, axes[i])
                           : static_cast<int64_t>(space.footprint(kernel, instruction.access)) /
                                 static_cast<int64_t>(size_of(access.type));
    coverage.visits = std::min(coverage.visits, size);
    coverage.begin = std::min(coverage.begin, is_gathered ? 0 : begin);
    coverage.end = std::max(coverage.end, is_gathered ? size : end);
  }
  for (const auto& [buffer, coverage] : coverages) {
    work.bytes += std::min(coverage.visits, coverage.end - coverage.begin) *
                  static_cast<int64_t>(size_of(plan.buffers[buffer].type));
  }
}

int64_t distinct_bytes(const compiler::Region& region, const ir::Sizes& sizes) {
  auto bytes = static_cast<int64_t>(size_of(region.type));
  for (size_t axis = 0; axis < region.shape.size(); ++axis) {
    if (sizes(region.strides[axis]) != 0) bytes *= sizes(region.shape[axis]);
  }
  return bytes;
}

Work work_of_loop(const Call& call, const ir::Sizes& sizes) {
  const int64_t trips = sizes(std::get<ir::Loop>(call.primitive).trips);
  Work work{"loop"};
  for (const compiler::Step& step : call.body->steps) {
    const Work once = work_of(*call.body, step, sizes);
    work.bytes += trips * once.bytes;
    work.operations += trips * once.operations;
    work.working_set = std::max(work.working_set, once.working_set);
    if (once.type != DType::Float32) work.type = once.type;
  }
  return work;
}

Work work_of_call(const Plan& plan, const Call& call, const ir::Sizes& sizes) {
  const auto shape = [&](int input) { return sizes(call.inputs[input].shape); };
  const int64_t results = product_of(sizes(call.outputs[0].shape));
  const auto product = [&](std::string_view kind, int64_t terms) {
    return Work{.kind = kind, .operations = 2 * terms, .type = call.outputs[0].type};
  };
  Work work = std::visit(
      Overloaded{[&](const ir::MatMul&) { return product("matmul", results * shape(0).back()); },
                 [&](const ir::GroupedMatMul&) {
                   return product("grouped matmul", results * shape(0).back());
                 },
                 [&](const ir::Conv& conv) {
                   const Shape filters = shape(1);
                   const int64_t taps =
                       product_of(std::span(filters).subspan(1, filters.size() - 2));
                   return product("convolution", results * taps * (shape(0).back() / conv.groups));
                 },
                 [&](const ir::Attention& how) {
                   // Packed batches are taken to be equally long.
                   const int64_t keys =
                       shape(1)[2] / (how.packed.empty() ? 1 : sizes(how.packed[0]));
                   return product("attention", (product_of(shape(0)) + results) * keys);
                 },
                 [&](const ir::Scatter&) { return Work{"scatter", 0, product_of(shape(2))}; },
                 [&](const ir::Scan&) { return Work{"scan", 0, results}; },
                 [&](const ir::Find&) { return Work{"find", 0, product_of(shape(0))}; },
                 [&](const ir::Determinant&) {
                   return Work{"determinant", 0, product_of(shape(0)) * shape(0)[1] * 2 / 3};
                 },
                 [&](const ir::Suppress&) { return Work{"suppression", 0, results}; },
                 [&](const auto&) { return Work{"sort", 0, product_of(shape(0))}; }},
      call.primitive);
  for (const compiler::Region& input : call.inputs) work.bytes += distinct_bytes(input, sizes);
  if (std::holds_alternative<ir::GroupedMatMul>(call.primitive)) {
    const int64_t groups = shape(1)[0];
    const int64_t unchosen = std::max<int64_t>(groups - product_of(shape(2)), 0);
    work.bytes -= distinct_bytes(call.inputs[1], sizes) / groups * unchosen;
  }
  if (call.epilogue) add_kernel(plan, *call.epilogue, sizes, work);
  // Where there are masked scores, they read all that the other programs do of any size.
  for (const auto role : {ir::Attention::Role::MaskedScores, ir::Attention::Role::Scores}) {
    if (!call.programs.contains(role)) continue;
    add_kernel(plan, call.programs.at(role), sizes, work);
    break;
  }
  if (!call.epilogue) work.bytes += distinct_bytes(call.outputs[0], sizes);
  if (call.producer) {
    const Work before = work_of_call(plan, *call.producer, sizes);
    work.operations += before.operations;
    work.bytes += before.bytes - 2 * distinct_bytes(call.inputs[0], sizes);
  }
  return work;
}

}  // namespace

Work work_of(const Plan& plan, const compiler::Step& step, const ir::Sizes& sizes) {
  Work work;
  if (const auto* call = std::get_if<Call>(&step.work)) {
    if (call->body) return work_of_loop(*call, sizes);
    work = work_of_call(plan, *call, sizes);
  } else {
    const auto& kernel = std::get<Kernel>(step.work);
    work.kind = kernel.has_reduction() ? "reduction" : "pointwise";
    add_kernel(plan, kernel, sizes, work);
  }
  work.working_set = work.bytes;
  return work;
}

}  // namespace onnxfuse::runtime
