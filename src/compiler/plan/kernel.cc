#include "compiler/plan/kernel.h"

#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using Kind = Instruction::Kind;

void erase_axis(Kernel& kernel, int axis) {
  kernel.axes.erase(kernel.axes.begin() + axis);
  for (Access& access : kernel.accesses) access.strides.erase(access.strides.begin() + axis);
}

bool can_merge(const Kernel& kernel, int outer) {
  const Kernel::Axis inner = kernel.axes[outer + 1];
  return kernel.axes[outer].is_reduced == inner.is_reduced &&
         std::ranges::all_of(kernel.accesses, [&](const Access& access) {
           return known_equal(access.strides[outer], access.strides[outer + 1] * inner.extent);
         });
}

}  // namespace

bool Kernel::has_reduction() const {
  return std::ranges::any_of(code, [](const Instruction& x) { return x.kind == Kind::Reduce; });
}

ReductionPasses::ReductionPasses(const Kernel& kernel)
    : round(kernel.code.size()), sweeps(kernel.code.size()) {
  for (int i = 0; i < length(kernel.code); ++i) {
    const Instruction& instruction = kernel.code[i];
    for (const int operand : instruction.operands) {
      if (operand == kNone) continue;
      round[i] = std::max(round[i], round[operand]);
      if (sweeps[operand]) sweeps[i] = true;
    }
    for (int axis = 0; instruction.access != kNone && axis < length(kernel.axes); ++axis) {
      if (kernel.axes[axis].is_reduced && !known_equal(kernel.access_of(i).strides[axis], 0)) {
        sweeps[i] = true;
      }
    }
    if (instruction.kind == Kind::Reduce || (instruction.kind == Kind::Store && sweeps[i])) {
      roots.resize(std::max(count(), round[i] + 1));
      roots[round[i]].push_back(i);
    }
    if (instruction.kind == Kind::Reduce) {
      ++round[i];
      sweeps[i] = false;
    }
  }
}

int operand_beside(const Kernel& kernel, int value, ir::Op op,
                   std::initializer_list<double> constants) {
  if (value == kNone || !kernel.code[value].is(op)) return kNone;
  const Instruction& map = kernel.code[value];
  for (int position = 1; const double constant : constants) {
    const Instruction& operand = kernel.code[map.operands[position++]];
    if (operand.kind != Kind::Constant ||
        !known_equal(operand.value, ir::scalar_from_real(map.type, constant)))
      return kNone;
  }
  return map.operands[0];
}

std::vector<int64_t> fingerprint(const Kernel& kernel) {
  std::vector<int64_t> words{length(kernel.axes), length(kernel.accesses)};
  const auto add = [&](Dim dim, auto... fields) {
    words.insert(words.end(),
                 {dim.identity().first, dim.identity().second, static_cast<int64_t>(fields)...});
  };
  for (const Kernel::Axis& axis : kernel.axes) add(axis.extent, axis.is_reduced);
  for (const Access& access : kernel.accesses) {
    const auto first_use = std::ranges::find(kernel.accesses, access.buffer, &Access::buffer);
    add(access.offset, access.type,
        access.buffer < 0 ? access.buffer : first_use - kernel.accesses.begin());
    for (const Dim stride : access.strides) add(stride);
  }
  for (const auto& [kind, type, operands, op, reducer, stored, access, value, is_approximate,
                    origin] : kernel.code) {
    add(value, kind, type, operands[0], operands[1], operands[2], op, reducer, stored, access,
        is_approximate, origin);
  }
  return words;
}

void remove_dead_code(Kernel& kernel) {
  std::vector<int> stores = integers(0, length(kernel.code));
  std::erase_if(stores, [&](int i) { return kernel.code[i].kind != Kind::Store; });
  const std::vector<int> live =
      ReductionPasses::needed_by(kernel, stores, [](int) { return false; });

  std::vector<int> renamed(kernel.code.size());
  std::vector<int> used_accesses;
  for (int i = 0; i < length(live); ++i) renamed[live[i]] = i;
  kernel.code = ir::permuted(kernel.code, live);
  for (Instruction& instruction : kernel.code) {
    for (int& operand : instruction.operands) {
      if (operand != kNone) operand = renamed[operand];
    }
    if (instruction.access != kNone) {
      instruction.access = intern(used_accesses, instruction.access);
    }
  }
  kernel.accesses = ir::permuted(kernel.accesses, used_accesses);
}

void tidy(Kernel& kernel) {
  remove_dead_code(kernel);
  for (int axis = length(kernel.axes) - 1; axis >= 0; --axis) {
    if (known_equal(kernel.axes[axis].extent, 1)) erase_axis(kernel, axis);
  }
  for (int outer = length(kernel.axes) - 2; outer >= 0; --outer) {
    if (!can_merge(kernel, outer)) continue;
    kernel.axes[outer + 1].extent *= kernel.axes[outer].extent;
    erase_axis(kernel, outer);
  }
  for (Access& access : kernel.accesses) {
    access.spans.clear();
    for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
      access.spans.push_back(access.strides[axis] * kernel.axes[axis].extent);
    }
  }
}

}  // namespace onnxfuse::compiler
