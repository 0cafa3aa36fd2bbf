#include "backend/cpu/tile/split_reduction.h"

#include "backend/cpu/tile/tile_program.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

// An axis is worth keeping if it is short, or would be even with the next, and if the run that it
// makes with those within it is short too.
constexpr int64_t kShortAxis = 128;
constexpr int64_t kShortAxisBytes = 256;
constexpr int64_t kShortRun = 512;

// The partial results are written and read again, so there must be far fewer of them.
constexpr int64_t kLeastShrinkage = 32;

bool is_reduce(const Instruction& x) { return x.kind == Instruction::Kind::Reduce; }

bool is_one_plain_pass(const Kernel& kernel) {
  const compiler::ReductionPasses passes(kernel);
  return passes.count() == 1 && std::ranges::all_of(passes.roots[0], [&](int root) {
           return is_reduce(kernel.code[root]) && !is_arg(kernel.code[root].reducer);
         });
}

// With constant sizes, and the axes in this order.
Kernel at_sizes(const Kernel& kernel, const Space& space, const std::vector<int>& order) {
  Kernel result{{}, kernel.accesses, kernel.code};
  for (Access& access : result.accesses) access.strides.clear();
  for (const int axis : order) {
    result.axes.push_back({space.axes[axis].extent, space.axes[axis].is_reduced});
    for (int access = 0; access < length(result.accesses); ++access)
      result.accesses[access].strides.emplace_back(space.axes[axis].strides[access]);
  }
  return result;
}

// Where one reduction's partial results lie in scratch memory, which grows by them.
Access partial_results(const Kernel& outer, DType type, int64_t& scratch_bytes) {
  const auto width = static_cast<int64_t>(size_of(type));
  Access access{kScratchBuffer, type, scratch_bytes / width, ir::Dims(outer.axes.size())};
  int64_t elements = 1;
  for (int axis = length(outer.axes) - 1; axis >= 0; --axis) {
    if (!outer.axes[axis].is_reduced)
      access.strides[axis] = std::exchange(elements, elements * outer.axes[axis].extent.concrete());
  }
  scratch_bytes += round_up(elements * width, kVectorBytes);
  return access;
}

// Between `whole`, and `outer`, which is the same but keeps more axes.
SplitReduction split(const Kernel& whole, const Kernel& outer) {
  SplitReduction result{outer, {whole.axes, whole.accesses}};
  for (int axis = 0; axis < length(outer.axes); ++axis) {
    if (outer.axes[axis].is_reduced) result.inner.axes[axis].extent = 1;
  }
  std::vector<int> renamed;
  for (int i = 0; i < length(whole.code); ++i) {
    Instruction instruction = whole.code[i];
    for (int& operand : instruction.operands) operand = operand == kNone ? kNone : renamed[operand];
    if (instruction.kind == Instruction::Kind::Store)
      result.outer.code[i] = {Instruction::Kind::Constant, instruction.type};
    if (is_reduce(instruction)) {
      const int access = length(result.outer.accesses);
      result.outer.accesses.push_back(
          partial_results(outer, instruction.type, result.scratch_bytes));
      result.inner.accesses.push_back(result.outer.accesses.back());
      result.outer.code.push_back({.kind = Instruction::Kind::Store,
                                   .type = instruction.type,
                                   .operands = {i, kNone, kNone},
                                   .access = access});
      instruction.operands[0] = length(result.inner.code);
      result.inner.code.push_back(
          {.kind = Instruction::Kind::Load, .type = instruction.type, .access = access});
    }
    renamed.push_back(length(result.inner.code));
    result.inner.code.push_back(instruction);
  }
  tidy(result.outer);
  tidy(result.inner);
  return result;
}

}  // namespace

std::optional<SplitReduction> SplitReduction::of(const Kernel& kernel, const ir::Sizes& sizes) {
  if (std::ranges::count(kernel.axes, true, &Kernel::Axis::is_reduced) < 2 ||
      !is_one_plain_pass(kernel))
    return std::nullopt;
  const Space space(kernel, sizes);
  const int heaviest = std::ranges::max(integers(0, length(kernel.accesses)), {}, [&](int access) {
    return space.footprint(kernel, access);
  });
  std::vector<int> order = space.by_stride(heaviest);
  for (const int axis : integers(0, length(space.axes))) intern(order, axis);
  std::ranges::reverse(order);
  Kernel whole = at_sizes(kernel, space, order);

  const auto width = static_cast<int64_t>(size_of(kernel.accesses[heaviest].type));
  const int64_t short_axis = std::min(kShortAxis, kShortAxisBytes / width);
  Kernel outer = whole;
  int64_t shrinkage = space.size(true);
  int64_t run = 1;
  for (int axis = length(order) - 1; axis > 0; --axis) {
    const int64_t extent = space.axes[order[axis]].extent;
    run *= extent;
    const bool is_short =
        extent < short_axis || run * space.axes[order[axis - 1]].extent < kShortRun;
    if (extent == 0 || !is_short || run >= kShortRun) break;
    if (std::exchange(outer.axes[axis].is_reduced, false)) shrinkage /= extent;
  }
  if (shrinkage < kLeastShrinkage || shrinkage == space.size(true)) return std::nullopt;

  SplitReduction result = split(whole, outer);
  tidy(whole);
  if (result.outer.axes.size() >= whole.axes.size()) return std::nullopt;
  return result;
}

}  // namespace onnxfuse::backend::cpu
