#include "backend/cpu/tile/translate.h"

#include "backend/cpu/tile/idioms.h"
#include "backend/cpu/tile/tile_builder.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

using Kind = Instruction::Kind;
using Home = Slot::Home;
using OpKind = TileOp::Kind;

/// Turns instructions into routines. An instruction is translated when its value is first needed.
class Translator : TileBuilder {
 public:
  Translator(const Kernel& kernel, const Binder& binder, int64_t accumulator_stride,
             TileProgram& program)
      : TileBuilder(kernel, binder, accumulator_stride, program),
        kernel_(kernel),
        binder_(binder),
        passes_(kernel),
        values_(kernel.code.size(), kNone),
        raw_(kernel.code.size(), kNone),
        destinations_(kernel.code.size(), kNone),
        uses_(kernel.code.size()) {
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
    // A routine's result must not overlap its operands, of which the accumulator may be one.
    const bool is_in_place = kernel_.access_of(store).buffer == Access::kAccumulator;
    if (!runs_here || is_in_place || kernel_.access_of(store).type != type ||
        !is_direct(walk, type) || span_of_walk(walk) != span) {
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

  int saturate(int value, int out) {
    return compute({.from = DType::Float32, .to = slot(out).type, .saturates = true},
                   {value, kNone, kNone}, out);
  }

  // A cast to a short integer, which the kernel spells as a wide cast and a clamp.
  std::optional<int> translate_saturation(int index) {
    for (const DType type : {DType::UInt8, DType::Int8, DType::UInt16, DType::Int16}) {
      const int real = saturated_source(kernel_, index, type);
      if (real == kNone || kernel_.code[index].type != DType::Int32) continue;
      const int value = value_of(real);
      return convert(saturate(value, add_register(type, slot(value).span)), type, DType::Int32);
    }
    return std::nullopt;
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
      const int value = value_of(real);
      return saturate(value, locate(walk, type));
    }
    const bool is_copy = kernel_.code[source].kind == Kind::Load && type != DType::Bool &&
                         (stored_type(source) == type || kernel_.access_of(source).type == type);
    int value = is_copy ? raw_value_of(source) : value_of(source);
    if (values_[index] != kNone) return values_[index];

    const Span span = span_of_walk(walk);
    const DType from = is_copy ? stored_type(source) : kernel_.code[index].type;
    if (is_direct(walk, type) && (from != type || compute_type(type) == type)) {
      return compute({ir::Op::Cast, from, type}, {value, kNone, kNone}, locate(walk, type));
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
    if (!may_pair || find_pair(inner.op, outer.op) == nullptr) return std::nullopt;
    const int a = value_of(inner.operands[0]);
    const int b = value_of(inner.operands[1]);
    const std::array in{a, b, value_of(outer.operands[1 - side])};
    if (span_of({a, b, kNone}) != span_of(in) || (is_invariant_[a] && is_invariant_[b]))
      return std::nullopt;
    return compute({.op = outer.op, .from = DType::Float32, .inner = inner.op}, in,
                   result_slot(index, span_of(in)));
  }

  int translate_map(int index) {
    if (const std::optional<int> result = translate_saturation(index)) return *result;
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
    const FunctionUse use{map.is_approximate, is_never_positive(kernel_, map.operands[0])};
    return compute({.op = map.op, .from = from, .to = map.type, .use = use}, in,
                   result_slot(index, span_of(in)));
  }

  int translate_reduce(int index) {
    const Instruction& instruction = kernel_.code[index];
    const auto [source, squares] = source_of(kernel_, index);
    const bool is_raw =
        kernel_.code[source].kind == Kind::Load && is_widened_by_reductions(stored_type(source));
    const DType type = is_raw ? stored_type(source) : kernel_.code[source].type;
    int partial = reduce_tile(is_raw ? raw_value_of(source) : value_of(source), instruction.reducer,
                              type, squares);
    const DType wide = kernel_.code[instruction.operands[0]].type;
    if (compute_type(type) != wide) partial = convert(partial, compute_type(type), wide);
    if (program_.sweeps.empty()) return partial;
    return accumulate(partial, instruction.reducer, wide, binder_.sizes()(instruction.value));
  }

  const Kernel& kernel_;
  const Binder& binder_;
  compiler::ReductionPasses passes_;

  // For each instruction.
  std::vector<int> values_;
  std::vector<int> raw_;
  std::vector<int> destinations_;  // A store of it.
  std::vector<int> uses_;
};

}  // namespace

void translate(const Kernel& kernel, const Binder& binder, int64_t accumulator_stride,
               TileProgram& program) {
  Translator(kernel, binder, accumulator_stride, program).translate();
}

}  // namespace onnxfuse::backend::cpu
