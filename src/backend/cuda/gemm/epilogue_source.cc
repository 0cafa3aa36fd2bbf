#include "backend/cuda/gemm/epilogue_source.h"

#include <fmt/format.h>

#include "backend/cuda/codegen/expressions.h"
#include "backend/cuda/device_code.h"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

using Kind = Instruction::Kind;

bool runs_along(const Access& access) { return known_equal(access.strides.back(), 1); }
bool stays_in_run(const Access& access) { return known_equal(access.strides.back(), 0); }

std::vector<int> stores_of(const Kernel& kernel) {
  std::vector<int> stores = integers(0, length(kernel.code));
  std::erase_if(stores, [&](int i) {
    return kernel.code[i].kind != Kind::Store || kernel.code[i].stores_extreme();
  });
  return stores;
}

std::vector<int> extremes_of(const Kernel& kernel) {
  std::vector<int> extremes = integers(0, length(kernel.code));
  std::erase_if(extremes, [&](int i) { return !kernel.code[i].stores_extreme(); });
  return extremes;
}

// Neighbouring lanes then store neighbouring words.
int64_t choose_run(const Kernel& kernel, int64_t most_run) {
  int64_t run = std::gcd(most_run, kernel.axes.back().extent.known_factor());
  for (const int store : stores_of(kernel))
    run = std::gcd(run, Binder::kAlignment / size_of(kernel.access_of(store).type));
  return run;
}

}  // namespace

EpilogueSource& EpilogueSource::of(const Call& call, const Binder& binder, int64_t most_run,
                                   bool may_peel) {
  std::vector<int64_t> key{most_run, may_peel ? 1 : 0};
  for (const Access& access : call.epilogue->accesses) {
    if (access.buffer >= 0) key.push_back(binder.alignment({access.buffer}));
  }
  auto& known = binder.memo<std::map<std::vector<int64_t>, EpilogueSource>>();
  return known.try_emplace(std::move(key), call, binder, most_run, may_peel).first->second;
}

EpilogueSource::EpilogueSource(const Call& call, const Binder& binder, int64_t most_run,
                               bool may_peel)
    : kernel_(*call.epilogue), layout_(call, kernel_), run_(choose_run(kernel_, most_run)) {
  if (may_peel) peel(most_run, call.outputs[0].type);
  describe_accesses();
  SourceWriter functions;
  write_misalignment(functions);
  write_fetch(functions, binder);
  write_finish(functions, binder);
  write_post(functions);
  // A transposed result is contiguous down the rows.
  const bool runs_go_down = std::ranges::any_of(kernel_.code, [&](const Instruction& x) {
    return x.kind == Kind::Store && !runs_along(kernel_.accesses[x.access]) &&
           known_equal(kernel_.accesses[x.access].strides[layout_.row_axes - 1], 1);
  });
  text_ = fmt::format(
      "using Product = {};\nconstexpr int kRun = {}, kPanels = {};\n"
      "constexpr bool kRunsGoDown = {}, kIsPeeled = {};\n"
      "#define EPILOGUE_PARAMETERS Control* control{}\n#define EPILOGUE_ARGUMENTS control{}\n"
      "{}struct Epilogue {{\nControl* control;\n{}{}}};\n",
      device_type(call.outputs[0].type), run_, layout_.panels, runs_go_down, is_peeled(),
      parameters_.declarations(), parameters_.names(), device_code::epilogue, parameters_.members(),
      functions.text());
}

// For long rows that are no whole number of words, such as the logits of an odd vocabulary.
void EpilogueSource::peel(int64_t most_run, DType product) {
  constexpr int64_t kLeastPeeledColumns = 256;
  constexpr int64_t kLeastGain = 4;
  const std::vector<int> stores = stores_of(kernel_);
  if (stores.size() != 1 || layout_.panels > 1 || layout_.row_axes + 1 < length(kernel_.axes) ||
      kernel_.axes.back().extent.known_factor() < kLeastPeeledColumns)
    return;
  const Access& store = kernel_.access_of(stores[0]);
  const int64_t run =
      std::gcd(most_run, Binder::kAlignment / std::max(size_of(store.type), size_of(product)));
  if (!runs_along(store) || run < kLeastGain * run_) return;
  run_ = run;
  peeled_ = stores[0];
}

void EpilogueSource::describe_accesses() {
  for (int axis = 0; axis < length(kernel_.axes); ++axis) {
    const ir::Dim extent = kernel_.axes[axis].extent;
    extents_.push_back(axis == 0 || axis == layout_.row_axes ? "" : parameters_.divisor(extent));
  }
  const auto text_of_stride = [&](ir::Dim stride) {
    return known_equal(stride, 0) ? "0" : known_equal(stride, 1) ? "1" : parameters_.size(stride);
  };
  for (const Instruction& instruction : kernel_.code) {
    std::string& start = starts_.emplace_back();
    std::string& stride = strides_.emplace_back();
    if (instruction.access == kNone) continue;
    const Access& access = kernel_.accesses[instruction.access];
    if (access.buffer == Access::kAccumulator) continue;
    start = instruction.kind == Kind::Index
                ? parameters_.size(access.offset)
                : parameters_.pointer(access, instruction.kind == Kind::Store);
    for (int axis = 0; axis < length(kernel_.axes); ++axis) {
      stride = text_of_stride(access.strides[axis]);
      if (stride != "0") start += fmt::format(" + i64{{i{}}} * {}", axis, stride);
    }
  }
}

// Whether it is a load whose address needs no other instruction.
bool EpilogueSource::is_fetched(int instruction) const {
  const Instruction& x = kernel_.code[instruction];
  return x.kind == Kind::Load && kernel_.access_of(instruction).buffer >= 0 &&
         std::ranges::count(x.operands, kNone) == 3;
}

std::string EpilogueSource::word_bytes(int instruction, const Binder& binder) const {
  const Access& access = kernel_.access_of(instruction);
  if (is_peeled())
    return fmt::format("{}{}", instruction == peeled_ ? "kCount * " : "", size_of(access.type));
  int64_t elements = run_;
  for (const ir::Dim step :
       concatenated(ir::Dims(access.strides.begin(), access.strides.end() - 1), {access.offset})) {
    if (!known_equal(step, 0)) elements = std::gcd(elements, step.known_factor());
  }
  return std::to_string(
      alignment_of(binder.alignment({access.buffer}) | elements * size_of(access.type)));
}

void EpilogueSource::write_position(SourceWriter& out) const {
  for (int axis = length(kernel_.axes) - 1; axis >= 0; --axis) {
    const std::string_view rest = axis < layout_.row_axes ? "at.row" : "at.column";
    if (extents_[axis].empty()) {
      out.line("[[maybe_unused]] const u32 i{} = {};", axis, rest);
    } else {
      out.line("[[maybe_unused]] const u32 i{} = {} % {};", axis, rest, extents_[axis]);
      out.line("{0} = {0} / {1};", rest, extents_[axis]);
    }
  }
}

void EpilogueSource::write_misalignment(SourceWriter& out) const {
  out.block("DEVICE i32 misalignment(Position at) const", [&] {
    if (!is_peeled()) return out.line("return 0;");
    write_position(out);
    out.line("return u32(reinterpret_cast<u64>({})) / {} % kRun;", starts_[peeled_],
             size_of(kernel_.access_of(peeled_).type));
  });
}

void EpilogueSource::write_fetch(SourceWriter& out, const Binder& binder) const {
  const auto count_of = [](const Access& access) { return stays_in_run(access) ? "1" : "kCount"; };
  std::vector<int> fetched = integers(0, length(kernel_.code));
  std::erase_if(fetched, [&](int i) { return !is_fetched(i); });
  out.line("template <int kCount> struct LoadsOf {{");
  for (const int i : fetched) {
    const Access& access = kernel_.access_of(i);
    out.line("  Pack<{}, {}> v{};", device_type(access.type), count_of(access), i);
  }
  out.line("}};\nusing Loads = LoadsOf<kRun>;");
  out.block("template <int kCount = kRun> DEVICE LoadsOf<kCount> fetch(Position at) const", [&] {
    write_position(out);
    const auto load = [&](int i) {
      const Access& access = kernel_.access_of(i);
      return runs_along(access)
                 ? fmt::format("read<kCount, {}>({})", word_bytes(i, binder), starts_[i])
                 : fmt::format("read_strided<{}>({}, {})", count_of(access), starts_[i],
                               strides_[i]);
    };
    out.line("return {{{}}};", join(fetched, ", ", load));
  });
}

void EpilogueSource::write_finish(SourceWriter& out, const Binder& binder) {
  const std::vector<int> stores = stores_of(kernel_);
  out.block(
      "template <int kCount> DEVICE void finish(Position at, const Pack<Product, kCount> "
      "(&products)[kPanels], const LoadsOf<kCount>& loads, bool exists) const",
      [&] {
        write_position(out);
        for (const int i : concatenated(stores, extremes_of(kernel_)))
          out.line("Pack<{}, kCount> v{};", device_type(compute_type(kernel_.access_of(i).type)),
                   i);
        out.block("EACH(j, kCount)", [&] {
          for (int i = 0; i < length(kernel_.code); ++i) {
            const Instruction& x = kernel_.code[i];
            x.kind == Kind::Store
                ? out.line("v{}.at[j] = v{};", i, x.operands[0])
                : out.line("const {} v{} = {};", device_type(x.type), i, expression(i));
          }
        });
        for (const int i : stores) {
          const Access& access = kernel_.access_of(i);
          runs_along(access)
              ? out.line("if (exists) store<{}>({}, v{});", word_bytes(i, binder), starts_[i], i)
              : out.line("if (exists) store_strided({}, v{}, {});", starts_[i], i, strides_[i]);
        }
        for (const int i : extremes_of(kernel_)) out.line("extreme{0}.take(v{0}, exists);", i);
      });
}

void EpilogueSource::write_post(SourceWriter& out) const {
  const std::vector<int> extremes = extremes_of(kernel_);
  for (const int i : extremes)
    out.line("mutable RunningExtreme<{}> extreme{};", kernel_.code[i].reducer == ir::Reducer::Max,
             i);
  out.block("DEVICE void post() const", [&] {
    for (const int i : extremes) out.line("extreme{}.post({});", i, starts_[i]);
  });
}

std::string EpilogueSource::expression(int instruction) {
  const Instruction& x = kernel_.code[instruction];
  if (x.kind == Kind::Constant) return parameters_.constant(x);
  if (x.access == kNone) {
    std::vector<std::string> operands;
    if (is_check(x.op)) operands = {"control", parameters_.size(x.origin)};
    for (const int operand : x.operands) {
      if (operand != kNone) operands.push_back(fmt::format("v{}", operand));
    }
    return operation(kernel_, instruction, operands);
  }
  const Access& access = kernel_.access_of(instruction);
  if (access.buffer == Access::kAccumulator)
    return fmt::format("widen(products[{}].at[j])", known_equal(access.offset, 0) ? 0 : 1);
  if (is_fetched(instruction))
    return fmt::format("widen(loads.v{}.at[{}])", instruction, stays_in_run(access) ? "0" : "j");
  std::string place = fmt::format("{} + j * {}", starts_[instruction], strides_[instruction]);
  if (x.kind == Kind::Index) return place;
  const auto [offset, condition, unused] = x.operands;
  if (offset != kNone) place += fmt::format(" + v{}", offset);
  return condition == kNone ? fmt::format("widen(*({}))", place)
                            : fmt::format("v{} ? widen(*({})) : 0", condition, place);
}

FunctionPtr EpilogueSource::function(const Setting& setting, const std::string& constants,
                                     int shared_bytes, const std::function<std::string()>& code) {
  FunctionPtr& function = functions_[constants];
  if (!function) function = setting.functions.get(constants + text_ + code(), shared_bytes);
  return function;
}

void EpilogueSource::add_arguments(Arguments& arguments, const Binder& binder) const {
  arguments.add_control();
  parameters_.add_arguments(arguments, binder);
}

int EpilogueSource::cost() const {
  int total = 0;
  for (const Instruction& x : kernel_.code) {
    if (x.kind != Kind::Constant) total += x.kind == Kind::Map ? traits(x.op).cost : 1;
  }
  return total;
}

}  // namespace onnxfuse::backend::cuda
