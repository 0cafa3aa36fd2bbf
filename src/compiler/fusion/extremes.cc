#include "compiler/fusion/extremes.h"

#include <limits>

#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using Kind = Instruction::Kind;

constexpr std::array kExtremes{ir::Reducer::Min, ir::Reducer::Max};

bool has_plain_address(const Instruction& x) {
  return x.further_offset() == kNone && x.condition() == kNone;
}

// The buffer, if all that the kernel reduces are extremes of the whole of one.
std::optional<int> ranged_buffer(const Plan& plan, const Kernel& kernel) {
  if (kernel.axes.size() != 1 || !kernel.axes[0].is_reduced) return std::nullopt;
  std::optional<int> buffer;
  for (const Instruction& x : kernel.code) {
    if (x.kind != Kind::Reduce) continue;
    const Instruction& element = kernel.code[x.operands[0]];
    if (!contains(kExtremes, x.reducer) || element.kind != Kind::Load ||
        !has_plain_address(element))
      return std::nullopt;
    const Access& access = kernel.accesses[element.access];
    if (access.type != DType::Float32 || buffer.value_or(access.buffer) != access.buffer ||
        !known_equal(access.strides[0], 1) ||
        !known_equal(kernel.axes[0].extent, product(plan.buffers[access.buffer].shape)))
      return std::nullopt;
    buffer = access.buffer;
  }
  return buffer;
}

// The value, if the epilogue alone fills the buffer with it.
std::optional<int> value_filling(const Plan& plan, const Kernel& epilogue, int buffer) {
  const Dim positions = product(map_to_vector(epilogue.axes, std::mem_fn(&Kernel::Axis::extent)));
  if (!known_equal(positions, product(plan.buffers[buffer].shape))) return std::nullopt;
  for (const Instruction& x : epilogue.code) {
    if (x.kind == Kind::Store && epilogue.accesses[x.access].buffer == buffer &&
        has_plain_address(x) && epilogue.code[x.operands[0]].type == DType::Float32)
      return x.operands[0];
  }
  return std::nullopt;
}

int add_element(Kernel& kernel, int buffer, int64_t offset) {
  const Dims zeros(kernel.axes.size());
  kernel.accesses.push_back({buffer, DType::Float32, offset, zeros, zeros});
  return length(kernel.accesses) - 1;
}

// A range is its least and then its greatest.
Kernel emptying_ranges(int buffer, int64_t ranges) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Kernel kernel{.axes = {{ranges}}};
  for (const int end : {0, 1}) {
    kernel.accesses.push_back({buffer, DType::Float32, end, {2}});
    kernel.code.push_back(
        {.kind = Kind::Constant,
         .type = DType::Float32,
         .value = ir::scalar_from_real(DType::Float32, end == 0 ? kInfinity : -kInfinity)});
    kernel.code.push_back({.kind = Kind::Store,
                           .type = DType::Float32,
                           .operands = {2 * end, kNone, kNone},
                           .access = end});
  }
  tidy(kernel);
  return kernel;
}

}  // namespace

void find_extremes_in_epilogues(Plan& plan, const Target& target) {
  const std::vector<std::vector<int>> users = plan.users();
  const int all_ranges = length(plan.buffers);
  int64_t ranges = 0;
  int first_call = length(plan.steps);
  for (Step& step : plan.steps) {
    auto* reader = std::get_if<Kernel>(&step.work);
    const std::optional<int> buffer = reader ? ranged_buffer(plan, *reader) : std::nullopt;
    auto* call = buffer ? std::get_if<Call>(&plan.steps[users[*buffer][0]].work) : nullptr;
    if (call == nullptr || !call->epilogue || !target.find(call->primitive)->finds_extremes)
      continue;
    Kernel& epilogue = *call->epilogue;
    const std::optional<int> value = value_filling(plan, epilogue, *buffer);
    if (!value) continue;

    for (Instruction& x : reader->code) {
      if (x.kind != Kind::Reduce) continue;
      const int64_t offset = 2 * ranges + (x.reducer == ir::Reducer::Max ? 1 : 0);
      epilogue.code.push_back({.kind = Kind::Store,
                               .type = x.type,
                               .operands = {*value, kNone, kNone},
                               .reducer = x.reducer,
                               .access = add_element(epilogue, all_ranges, offset)});
      x = {.kind = Kind::Load, .type = x.type, .access = add_element(*reader, all_ranges, offset)};
    }
    remove_dead_code(*reader);
    // If it wanted the extremes alone, it has nothing left to sweep.
    if (ReductionPasses(*reader).count() == 0) reader->axes[0].extent = 1;
    tidy(*reader);
    first_call = std::min(first_call, users[*buffer][0]);
    ++ranges;
  }
  if (ranges == 0) return;
  plan.buffers.push_back({Buffer::Home::Arena, DType::Float32, {ranges, 2}});
  plan.steps.insert(plan.steps.begin() + first_call,
                    {emptying_ranges(all_ranges, ranges), plan.steps[first_call].origins});
}

}  // namespace onnxfuse::compiler
