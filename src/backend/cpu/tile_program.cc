#include "backend/cpu/tile_program.h"

#include <map>

#include "backend/cpu/idioms.h"
#include "backend/cpu/tile_prefetch.h"
#include "backend/cpu/tile_registers.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

using Kind = Instruction::Kind;
using Home = Slot::Home;
using OpKind = TileOp::Kind;
constexpr Span kFull{true, true};

int64_t bytes_of(DType type) { return static_cast<int64_t>(size_of(type)); }

/// Turns instructions into routines. An instruction is translated when its value is first needed.
class Translator {
 public:
  Translator(const Kernel& kernel, const Binder& binder, int64_t accumulator_stride,
             TileProgram& program)
      : kernel_(kernel),
        binder_(binder),
        program_(program),
        tiling_(program.tiling),
        passes_(kernel),
        values_(kernel.code.size(), kNone),
        raw_(kernel.code.size(), kNone),
        destinations_(kernel.code.size(), kNone),
        uses_(kernel.code.size()),
        // Rows this short would leave most of each vector empty, so the tile is taken as one row.
        has_short_rows_(tiling_.rows > 1 && tiling_.columns < vector_bytes() / 2) {
    for (int access = 0; access < length(kernel.accesses); ++access) {
      add_walk(access, accumulator_stride);
    }
    for (const Instruction& instruction : kernel.code) {
      for (const int operand : instruction.operands) {
        if (operand != kNone) ++uses_[operand];
      }
    }
  }

  void translate() {
    const bool is_resident = tiling_.tiles(true) == 1;
    program_.kept.resize(is_resident ? 1 : passes_.count() + 1);
    program_.sweeps.resize(program_.kept.size() - 1);
    std::vector<int> stores = integers(0, length(kernel_.code));
    std::erase_if(stores, [&](int i) { return kernel_.code[i].kind != Kind::Store; });
    for (const int store : stores) destinations_[kernel_.code[store].operands[0]] = store;

    for (int pass = 0; pass < length(program_.sweeps); ++pass) {
      section_ = &program_.sweeps[pass];
      for (const int root : passes_.roots[pass]) value_of(root);
      for (int i = 0; i < length(values_); ++i) {
        if (passes_.sweeps[i]) values_[i] = raw_[i] = kNone;
      }
      spread_.clear();
    }
    section_ = program_.kept.data();
    for (const int store : stores) {
      if (is_resident || !passes_.sweeps[store]) value_of(store);
    }
  }

 private:
  // Slots and operations.

  Slot slot(int index) const { return program_.slots[index]; }

  int add_slot(Slot slot, bool is_invariant = false) {
    program_.slots.push_back(slot);
    is_invariant_.push_back(is_invariant);
    return length(program_.slots) - 1;
  }

  int add_register(DType type, Span span) { return add_slot({Home::Register, type, span}); }

  // An operation that is the same for every tile runs once.
  int emit(TileOp op) {
    bool is_invariant = op.out != kNone && !op.is_store && op.kind != OpKind::Reduce &&
                        op.kind != OpKind::Check && (op.walk == kNone || is_fixed(op.walk));
    for (const int in : op.in) is_invariant &= in == kNone || is_invariant_[in];
    is_invariant = is_invariant && (tiling_.has_whole_rows || slot(op.out).span == Span{});
    if (op.out != kNone) is_invariant_[op.out] = is_invariant;
    (is_invariant ? program_.setup : *section_).push_back(op);
    return op.out;
  }

  // Walks.

  void add_walk(int index, int64_t accumulator_stride) {
    const Access& access = kernel_.accesses[index];
    if (access.buffer == Access::kAccumulator) {
      const int64_t width = bytes_of(compute_type(access.type));
      add_walk({access.buffer}, [&](const Space::Axis& axis) {
        return &axis == &tiling_.row() ? accumulator_stride * width : width;
      });
      return;
    }
    const bool is_index = access.buffer == Access::kNoBuffer;
    const Place place =
        is_index ? Place{access.buffer, binder_.sizes()(access.offset)} : binder_.place(access);
    add_walk(place, [&](const Space::Axis& axis) {
      return axis.strides[index] * (is_index ? 1 : bytes_of(access.type));
    });
  }

  template <typename Stride>
  int add_walk(Place place, Stride stride_along) {
    Walk walk{place};
    for (int axis = length(tiling_.space.axes) - 1; axis >= 0; --axis) {
      const int64_t stride = stride_along(tiling_.space.axes[axis]);
      if (stride == 0 || tiling_.space.axes[axis].extent == 1) continue;
      walk.strides.emplace_back(axis, stride);
      if (axis == tiling_.row_axis) walk.row_stride = stride;
      if (axis == tiling_.column_axis) walk.column_stride = stride;
    }
    program_.walks.push_back(std::move(walk));
    return length(program_.walks) - 1;
  }

  // The row-major position among the reduced axes.
  int position_walk() {
    int64_t stride = 1;
    return add_walk({Access::kNoBuffer}, [&](const Space::Axis& axis) {
      return axis.is_reduced ? std::exchange(stride, stride * axis.extent) : 0;
    });
  }

  bool is_fixed(int walk) const {
    if (program_.walks[walk].place.buffer == Access::kAccumulator) return false;
    return std::ranges::all_of(program_.walks[walk].strides, [&](auto stride) {
      return stride.first == tiling_.column_axis && tiling_.has_whole_rows;
    });
  }

  Span span_of_walk(int index) const {
    const Walk& walk = program_.walks[index];
    return {walk.row_stride != 0 && tiling_.rows > 1,
            walk.column_stride != 0 && tiling_.columns > 1};
  }

  // Whether routines can work on the memory as it lies.
  bool is_direct(int index, DType type) const {
    const Walk& walk = program_.walks[index];
    const Span span = span_of_walk(index);
    if (!span.columns) return !span.rows || walk.row_stride == bytes_of(type);
    return walk.column_stride == bytes_of(type) &&
           (!span.rows || !has_short_rows_ || walk.row_stride == tiling_.columns * bytes_of(type));
  }

  int locate(int walk, DType type, int offset = kNone) {
    const Span span = span_of_walk(walk);
    const int out =
        add_slot({Home::Memory, type, span, 0, span.rows ? program_.walks[walk].row_stride : 0});
    return emit({OpKind::Locate, out, {offset, kNone, kNone}, walk});
  }

  // Values.

  bool is_dense(int index) const {
    const Slot value = slot(index);
    return value.span != kFull || value.home == Home::Register ||
           (tiling_.has_whole_rows && value.row_bytes == tiling_.columns * bytes_of(value.type));
  }

  int spread(int value, Span span) {
    const auto [entry, is_new] = spread_.try_emplace({section_, value, span.rows, span.columns});
    if (is_new) {
      entry->second = emit({.kind = OpKind::Spread,
                            .out = add_register(slot(value).type, span),
                            .in = {value, kNone, kNone},
                            .transfer = find_gather(size_of(slot(value).type))});
    }
    return entry->second;
  }

  Span span_of(std::array<int, 3> operands) const {
    Span span;
    for (const int operand : operands) span = operand == kNone ? span : span | slot(operand).span;
    return span;
  }

  int compute(Routine routine, std::array<int, 3> in, int out, int arithmetic = 0) {
    const Span span = slot(out).span;
    bool is_flat = is_dense(out);
    for (int& operand : in) {
      if (operand == kNone || slot(operand).span == Span{}) continue;
      if (has_short_rows_ && span == kFull && slot(operand).span != kFull)
        operand = spread(operand, span);
      is_flat &= slot(operand).span == span && is_dense(operand);
    }
    return emit({.kind = OpKind::Compute,
                 .out = out,
                 .in = in,
                 .is_flat = is_flat,
                 .is_store = slot(out).home == Home::Memory,
                 .routine = routine,
                 .cost = 2 + arithmetic});
  }

  int convert(int value, DType from, DType to) {
    return compute(find_conversion(from, to), {value, kNone, kNone},
                   add_register(to, slot(value).span));
  }

  // The result of a map goes straight to where it is stored, if it can.
  int result_slot(int instruction, Span span) {
    const DType type = kernel_.code[instruction].type;
    const int store = destinations_[instruction];
    if (store == kNone || passes_.sweeps[store] != passes_.sweeps[instruction])
      return add_register(type, span);
    const int walk = kernel_.code[store].access;
    const bool is_own_pass = section_ == program_.kept.data() && program_.sweeps.empty();
    const bool runs_here = is_own_pass || (passes_.sweeps[store] &&
                                           section_ == &program_.sweeps[passes_.round[store]]);
    if (!runs_here || kernel_.access_of(store).type != type || !is_direct(walk, type) ||
        span_of_walk(walk) != span) {
      return add_register(type, span);
    }
    return values_[store] = locate(walk, type);
  }

  template <typename Translate>
  int remembered(std::vector<int>& slots, int index, Translate translate) {
    if (slots[index] != kNone) return slots[index];
    Section* const current = section_;
    // What does not sweep is computed once, between the sweeps.
    if (!program_.sweeps.empty() && !passes_.sweeps[index] &&
        kernel_.code[index].kind != Kind::Reduce) {
      section_ = &program_.kept[passes_.round[index]];
    }
    const int result = translate();
    section_ = current;
    return slots[index] = result;
  }

  int value_of(int index) {
    return index == kNone ? kNone : remembered(values_, index, [&] { return translate(index); });
  }

  DType stored_type(int load) const {
    const Access& access = kernel_.access_of(load);
    return access.buffer == Access::kAccumulator ? compute_type(access.type) : access.type;
  }

  // As a part that varies within a tile and, if it has one, a scalar term that only moves its
  // start.
  std::pair<int, int> split_offset(int offset) {
    if (offset != kNone && kernel_.code[offset].is(ir::Op::Add)) {
      int first = value_of(kernel_.code[offset].operands[0]);
      int second = value_of(kernel_.code[offset].operands[1]);
      if (slot(first).span == Span{}) std::swap(first, second);
      if (slot(first).span != Span{} && slot(second).span == Span{}) return {first, second};
    }
    return {value_of(offset), kNone};
  }

  // The elements of a load, in the type in which they are stored.
  int raw_value_of(int index) {
    return remembered(raw_, index, [&] {
      const Instruction& load = kernel_.code[index];
      const DType type = stored_type(index);
      const auto [offsets, shift] = split_offset(load.operands[0]);
      const std::array in{offsets, value_of(load.operands[1]), shift};
      if (in[1] == kNone && span_of(in) == Span{} && is_direct(load.access, type)) {
        return locate(load.access, type, in[0]);
      }
      return emit({.kind = OpKind::Gather,
                   .out = add_register(type, span_of_walk(load.access) | span_of(in)),
                   .in = in,
                   .walk = load.access,
                   .transfer = find_gather(size_of(type))});
    });
  }

  int translate(int index) {
    const Instruction& instruction = kernel_.code[index];
    const DType type = instruction.type;
    switch (instruction.kind) {
      case Kind::Constant: {
        int64_t bits = 0;
        ir::store_scalar(type, &bits, binder_.sizes()(instruction.value));
        return add_slot({Home::Constant, type, {}, bits}, true);
      }
      case Kind::Index:
        return emit({.kind = OpKind::Index,
                     .out = add_register(type, span_of_walk(instruction.access)),
                     .walk = instruction.access});
      case Kind::Load:
        return translate_load(index);
      case Kind::Store:
        return translate_store(index);
      case Kind::Narrow:
        return narrow(value_of(instruction.operands[0]), instruction.stored);
      case Kind::Reduce:
        return translate_reduce(index);
      default:
        return translate_map(index);
    }
  }

  int narrow(int value, DType stored) {
    return convert(convert(value, compute_type(stored), stored), stored, compute_type(stored));
  }

  int translate_load(int index) {
    const int raw = raw_value_of(index);
    const DType type = kernel_.code[index].type;
    if (stored_type(index) != type) return convert(raw, stored_type(index), type);
    // A product has the precision that it would have had in memory.
    return kernel_.access_of(index).type == type ? raw : narrow(raw, kernel_.access_of(index).type);
  }

  int translate_store(int index) {
    const int source = kernel_.code[index].operands[0];
    const int walk = kernel_.code[index].access;
    const DType type = kernel_.access_of(index).type;
    if (const int real = saturated_source(kernel_, source, type);
        real != kNone && is_direct(walk, type)) {
      const std::array in{value_of(real), kNone, kNone};
      return compute(find_saturation(type), in, locate(walk, type), 2);
    }
    const bool is_copy = kernel_.code[source].kind == Kind::Load && type != DType::Bool &&
                         (stored_type(source) == type || kernel_.access_of(source).type == type);
    int value = is_copy ? raw_value_of(source) : value_of(source);
    if (values_[index] != kNone) return values_[index];

    const Span span = span_of_walk(walk);
    const DType from = is_copy ? stored_type(source) : kernel_.code[index].type;
    if (is_direct(walk, type) && (from != type || compute_type(type) == type)) {
      return compute(find_conversion(from, type), {value, kNone, kNone}, locate(walk, type));
    }
    if (from != type) value = convert(value, from, type);
    if (slot(value).span != span || !is_dense(value)) value = spread(value, span);
    emit({.kind = OpKind::Scatter,
          .in = {value, kNone, kNone},
          .walk = walk,
          .is_store = true,
          .transfer = find_scatter(size_of(type))});
    return value;
  }

  // Two maps in one routine save a trip through a register.
  std::optional<int> translate_pair(int index, int side) {
    const Instruction& outer = kernel_.code[index];
    const int first = outer.operands[side];
    const Instruction& inner = kernel_.code[first];
    const bool may_pair = inner.kind == Kind::Map && inner.type == DType::Float32 &&
                          uses_[first] == 1 && passes_.sweeps[first] == passes_.sweeps[index] &&
                          passes_.round[first] == passes_.round[index];
    const Routine routine = may_pair ? find_pair(inner.op, outer.op) : nullptr;
    if (routine == nullptr) return std::nullopt;
    const int a = value_of(inner.operands[0]);
    const int b = value_of(inner.operands[1]);
    const std::array in{a, b, value_of(outer.operands[1 - side])};
    if (span_of({a, b, kNone}) != span_of(in) || (is_invariant_[a] && is_invariant_[b]))
      return std::nullopt;
    return compute(routine, in, result_slot(index, span_of(in)), traits(outer.op).cost + 1);
  }

  int translate_map(int index) {
    const Instruction& map = kernel_.code[index];
    for (int side = 0; side < (map.op == ir::Op::Add || map.op == ir::Op::Mul ? 2 : 1); ++side) {
      if (const std::optional<int> result = translate_pair(index, side)) return *result;
    }
    const std::array in{value_of(map.operands[0]), value_of(map.operands[1]),
                        value_of(map.operands[2])};
    if (map.op == ir::Op::Bitcast) return in[0];
    if (is_check(map.op)) {
      return emit({.kind = OpKind::Check,
                   .out = add_register(map.type, span_of(in)),
                   .in = in,
                   .origin = map.origin,
                   .counts_from_end = map.op == ir::Op::CheckIndex});
    }
    const DType from = kernel_.code[map.operands[traits(map.op).operands - 1]].type;
    const Routine routine =
        map.op == ir::Op::Cast ? find_conversion(from, map.type) : find_map(map.op, from);
    return compute(routine, in, result_slot(index, span_of(in)), traits(map.op).cost);
  }

  int reduce(int value, ir::Reducer reducer, DType type, bool squares, Span out,
             bool is_flat = false) {
    const Slot in = slot(value);
    const bool along_rows = in.span.columns ? !out.columns && in.span != out : in.span != out;
    const int result = add_register(is_arg(reducer) ? DType::Int64 : compute_type(type), out);
    return emit({.kind = OpKind::Reduce,
                 .out = result,
                 .in = {value, kNone, kNone},
                 .walk = is_arg(reducer) ? position_walk() : kNone,
                 .is_flat = is_flat || in.span == out,
                 .along_rows = along_rows,
                 .reduce = find_reduction(reducer, type, along_rows, squares)});
  }

  int translate_reduce(int index) {
    const Instruction& instruction = kernel_.code[index];
    const auto [source, squares] = source_of(kernel_, index);
    const bool takes_halves =
        kernel_.code[source].kind == Kind::Load && is_half(stored_type(source));
    const DType type = takes_halves ? stored_type(source) : kernel_.code[source].type;
    int value = takes_halves ? raw_value_of(source) : value_of(source);

    const Span reduced{tiling_.row().is_reduced && tiling_.rows > 1,
                       tiling_.column().is_reduced && tiling_.columns > 1};
    const Span span = slot(value).span | reduced;
    const Span out{span.rows && !reduced.rows, span.columns && !reduced.columns};
    // The routines read a whole vector even of a shorter row, which only a register allows.
    const int64_t side = span.columns ? tiling_.columns : tiling_.rows;
    const int64_t extent = (span.columns ? tiling_.column() : tiling_.row()).extent;
    const int64_t shortest = span == Span{} ? 1 : extent % side == 0 ? side : extent % side;
    const bool may_overrun = slot(value).home != Home::Register &&
                             shortest * bytes_of(compute_type(type)) < vector_bytes();
    if (slot(value).span != span || may_overrun || (span == out && !is_dense(value))) {
      value = spread(value, span);
    }

    const ir::Reducer reducer = instruction.reducer;
    if (reduced == kFull && !is_dense(value)) {
      value = reduce(value, reducer, type, squares, {true, false});
      value = reduce(value, reducer, compute_type(type), false, out);
    } else if (span != out || squares || takes_halves || is_arg(reducer)) {
      value = reduce(value, reducer, type, squares, out, reduced == kFull);
    }
    return program_.sweeps.empty() ? value
                                   : accumulate(value, instruction, compute_type(type), out);
  }

  int accumulate(int partial, const Instruction& instruction, DType type, Span span) {
    const bool has_positions = is_arg(instruction.reducer);
    const int result = add_register(instruction.type, span);
    emit({.kind = OpKind::Accumulate,
          .in = {partial, kNone, kNone},
          .total = length(program_.totals)});
    program_.totals.push_back({result, instruction.reducer, type,
                               binder_.sizes()(instruction.value),
                               find_map(combiner(instruction.reducer), type),
                               program_.capacity(span) * (has_positions ? 16 : bytes_of(type))});
    return result;
  }

  const Kernel& kernel_;
  const Binder& binder_;
  TileProgram& program_;
  const Tiling& tiling_;
  compiler::Passes passes_;

  // For each instruction.
  std::vector<int> values_;
  std::vector<int> raw_;
  std::vector<int> destinations_;  // A store of it.
  std::vector<int> uses_;

  bool has_short_rows_;
  Section* section_ = nullptr;
  std::vector<bool> is_invariant_;  // For each slot.
  std::map<std::tuple<const Section*, int, bool, bool>, int> spread_;
};

}  // namespace

TileProgram::TileProgram(const Kernel& kernel, Tiling tiling, const Binder& binder,
                         int64_t accumulator_stride)
    : tiling(std::move(tiling)) {
  Translator(kernel, binder, accumulator_stride, *this).translate();
  allocate_registers(*this);
  plan_prefetches(*this);
  for (const Instruction& instruction : kernel.code) {
    const int cost = instruction.kind == Kind::Map ? traits(instruction.op).cost : 2;
    if (instruction.kind != Kind::Constant) element_cycles += cost / 12.0;
  }
}

int64_t TileProgram::capacity(Span span) const {
  const int64_t elements = (span.rows ? tiling.rows : 1) * (span.columns ? tiling.columns : 1);
  return round_up(elements, kVectorBytes / 4) + kVectorBytes / 4;
}

}  // namespace onnxfuse::backend::cpu
