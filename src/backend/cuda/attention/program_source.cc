#include "backend/cuda/attention/program_source.h"

#include <cmath>
#include "backend/cuda/codegen/expressions.h"
#include "backend/cuda/codegen/source_writer.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

using Kind = Instruction::Kind;
using Role = ir::Attention::Role;

bool varies_by_head(const Kernel& kernel) {
  return std::ranges::any_of(kernel.accesses, [](const Access& access) {
    return access.buffer != Access::kAccumulator && !known_equal(access.strides[1], 0);
  });
}

bool reads_memory(const Kernel& kernel) {
  return std::ranges::any_of(kernel.accesses,
                             [](const Access& access) { return access.buffer >= 0; }) ||
         std::ranges::any_of(kernel.code, [](const Instruction& x) { return is_check(x.op); });
}

bool gives_integers(Role role) { return role == Role::Marks || role == Role::Lengths; }

// Conditions are declared as bools, which lets the compiler merge two bounds into one comparison.
std::vector<bool> find_conditions(const Kernel& kernel) {
  std::vector<bool> is_condition;
  for (const Instruction& x : kernel.code) {
    const bool joins = (x.is(ir::Op::And) || x.is(ir::Op::Or)) && is_condition[x.operands[0]] &&
                       is_condition[x.operands[1]];
    is_condition.push_back(joins || is_comparison(x.op));
  }
  return is_condition;
}

// A bound on the magnitude of an int64, given those of the instructions before it.
double magnitude_of(const Kernel& kernel, int index, const std::vector<double>& earlier,
                    const ir::Sizes& sizes) {
  using ir::Op;
  const Instruction& x = kernel.code[index];
  const auto size = [&](ir::Dim dim) { return std::abs(static_cast<double>(sizes(dim))); };
  if (x.type != DType::Int64) return HUGE_VAL;
  if (x.kind == Kind::Constant) return size(x.value);
  if (x.kind == Kind::Index) {
    const Access& access = kernel.access_of(index);
    double bound = size(access.offset);
    for (int axis = 0; axis < length(kernel.axes); ++axis)
      bound += size(access.strides[axis]) * size(kernel.axes[axis].extent);
    return bound;
  }
  if (x.kind != Kind::Map) return HUGE_VAL;
  const double a = earlier[x.operands[0]];
  if (x.op == Op::Neg || x.op == Op::Abs) return a;
  if (contains(std::array{Op::Add, Op::Sub, Op::Min, Op::Max, Op::Div, Op::Rem}, x.op))
    return a + earlier[x.operands[1]];
  return x.op == Op::Mul ? (a + 1) * (earlier[x.operands[1]] + 1) : HUGE_VAL;
}

}  // namespace

ProgramSource::Narrowings ProgramSource::find_narrowings(const Call& call, const ir::Sizes& sizes) {
  Narrowings narrowings;
  for (const auto& [role, kernel] : call.programs) {
    std::vector<double> magnitudes;
    for (int index = 0; index < length(kernel.code); ++index) {
      magnitudes.push_back(magnitude_of(kernel, index, magnitudes, sizes));
      // Marks and lengths are computed too seldom to matter.
      narrowings[role].push_back(magnitudes.back() < INT32_MAX && !gives_integers(role));
    }
  }
  return narrowings;
}

ProgramSource::ProgramSource(const Call& call, Narrowings narrowings)
    : narrowings_(std::move(narrowings)) {
  SourceWriter functions;
  for (const Role role :
       {Role::Scores, Role::MaskedScores, Role::Marks, Role::Lengths, Role::Sinks}) {
    functions.line("template <bool kIsPaired = false>");
    functions.block(
        fmt::format(
            "DEVICE {} {}(i32 i0, i32 i1, i32 i2, i32 i3, f32 product = 0, int side = 0) const",
            gives_integers(role) ? "i32" : "f32", name_of(role)),
        [&] {
          if (!call.programs.contains(role)) return functions.line("return product;");
          const Kernel& kernel = call.programs.at(role);
          const std::vector<bool> is_condition = find_conditions(kernel);
          for (int i = 0; i + 1 < length(kernel.code); ++i) {
            const std::string_view type = is_condition[i]        ? "bool"
                                          : narrowings_[role][i] ? "i32"
                                                                 : device_type(kernel.code[i].type);
            functions.line("const {} v{} = {};", type, i,
                           expression(kernel, i, role, is_condition));
          }
          functions.line("return v{};", kernel.code.back().operands[0]);
        });
  }

  const auto has = [&](Role role) { return call.programs.contains(role); };
  const Role fullest = has(Role::Marks) ? Role::MaskedScores : Role::Scores;
  text_ = fmt::format(
      "constexpr bool kHasScores = {}, kHasMarks = {}, kHasLengths = {}, kHasSinks = {};\n"
      "constexpr bool kMarksVaryByHead = {}, kScoresReadMemory = {}, kReadsPairs = {};\n"
      "constexpr int kCellSize = {}, kVisible = {}, kMasked = {};\n"
      "#define PROGRAM_PARAMETERS Control* control, i32 is_paired{}\n"
      "#define PROGRAM_ARGUMENTS control, is_paired{}\n"
      "struct Programs {{\nControl* control;\ni32 is_paired;\n{}{}}};\n",
      has(Role::Scores), has(Role::Marks), has(Role::Lengths), has(Role::Sinks),
      has(Role::Marks) && varies_by_head(call.programs.at(Role::Marks)),
      (has(fullest) && reads_memory(call.programs.at(fullest))), !paired_.empty(),
      ir::Attention::kCellSize, ir::Attention::kVisible, ir::Attention::kMasked,
      parameters_.declarations(), parameters_.names(), parameters_.members(), functions.text());
}

std::string ProgramSource::offset_of(const Access& access, std::string_view type) {
  std::string terms;
  for (int axis = 0; axis < length(access.strides); ++axis) {
    const ir::Dim stride = access.strides[axis];
    if (known_equal(stride, 0)) continue;
    terms += known_equal(stride, 1) ? fmt::format(" + i{}", axis)
             : known_equal(stride, -1)
                 ? fmt::format(" - i{}", axis)
                 : fmt::format(" + i{} * {}({})", axis, type, parameters_.size(stride));
  }
  return terms;
}

std::string ProgramSource::load(const Kernel& kernel, int index, bool may_pair) {
  const Access& access = kernel.access_of(index);
  if (access.buffer == Access::kAccumulator) return "product";
  const auto [offset, condition, unused] = kernel.code[index].operands;
  std::string address = parameters_.pointer(access);
  address += offset_of(access, "i64");
  if (offset != kNone) address += fmt::format(" + v{}", offset);
  // A warp's load of a matrix touches eight lines, so there had better be half as many.
  const bool is_paired = may_pair && offset == kNone && condition == kNone &&
                         size_of(access.type) <= 4 && known_equal(access.strides[3], 1) &&
                         access.strides[2].lowest() >= 0 && !known_equal(access.strides[2], 0);
  if (is_paired) paired_.push_back(&access);
  const std::string value = is_paired
                                ? fmt::format("widen(one_of_pair<kIsPaired>({}, side))", address)
                                : fmt::format("widen(*({}))", address);
  return condition == kNone ? value : fmt::format("v{} ? {} : 0", condition, value);
}

std::string ProgramSource::expression(const Kernel& kernel, int index, Role role,
                                      const std::vector<bool>& is_condition) {
  const Instruction& instruction = kernel.code[index];
  const std::vector<bool>& is_narrow = narrowings_[role];
  if (instruction.kind == Kind::Load) return load(kernel, index, !gives_integers(role));
  if (instruction.kind == Kind::Index) {
    const Access& access = kernel.access_of(index);
    const std::string_view type = is_narrow[index] ? "i32" : "i64";
    const std::string start = access.offset.is_static()
                                  ? literal(DType::Int64, *access.offset.known())
                                  : parameters_.size(access.offset);
    return fmt::format("{}({}){}", type, start, offset_of(access, type));
  }
  if (instruction.kind == Kind::Constant) return parameters_.constant(instruction);
  std::vector<std::string> operands;
  if (is_check(instruction.op)) operands = {"control", parameters_.size(instruction.origin)};
  const bool is_logic = is_condition[index] && !is_comparison(instruction.op);
  const bool stays_narrow = is_narrow[index] || instruction.is(ir::Op::Cast) ||
                            (is_comparison(instruction.op) && is_narrow[instruction.operands[0]] &&
                             is_narrow[instruction.operands[1]]);
  for (const int operand : instruction.operands) {
    if (operand == kNone) continue;
    const bool is_widened =
        (is_narrow[operand] && !stays_narrow) || (is_condition[operand] && !is_logic);
    operands.push_back(is_widened
                           ? fmt::format("{}(v{})", device_type(kernel.code[operand].type), operand)
                           : fmt::format("v{}", operand));
  }
  if (!is_condition[index]) return operation(kernel, index, operands);
  const std::string_view symbol = instruction.op == ir::Op::And     ? "&&"
                                  : instruction.op == ir::Op::Or    ? "||"
                                  : instruction.op == ir::Op::Less  ? "<"
                                  : instruction.op == ir::Op::Equal ? "=="
                                                                    : "<=";
  return fmt::format("{} {} {}", operands[0], symbol, operands[1]);
}

void ProgramSource::add_arguments(Arguments& arguments, const Binder& binder) const {
  arguments.add_control();
  arguments.add(std::ranges::all_of(paired_, [&](const Access* access) {
    const Shape strides = binder.sizes()(access->strides);
    return (strides[0] | strides[1] | strides[2]) % 2 == 0 &&
           binder.alignment(binder.place(*access)) % (2 * size_of(access->type)) == 0;
  }));
  parameters_.add_arguments(arguments, binder);
}

}  // namespace onnxfuse::backend::cuda
