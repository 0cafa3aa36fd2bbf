#include "backend/cpu/tile/tile_builder.h"

#include "core/util.h"

namespace onnxfuse::backend::cpu {

namespace {

Routine routine_for(const Formula& formula) {
  if (formula.saturates) return find_saturation(formula.to);
  if (formula.inner) return find_pair(*formula.inner, formula.op);
  if (const auto function = formula.lane_function()) return function->routine;
  return formula.op == ir::Op::Cast ? find_conversion(formula.from, formula.to)
                                    : find_map(formula.op, formula.from);
}

}  // namespace

TileBuilder::TileBuilder(const Kernel& kernel, const Binder& binder, int64_t accumulator_stride,
                         TileProgram& program)
    : program_(program),
      tiling_(program.tiling),
      has_short_rows_(tiling_.rows > 1 && tiling_.columns < vector_bytes() / 2) {
  for (int index = 0; index < length(kernel.accesses); ++index)
    add_walk(kernel.accesses[index], index, binder, accumulator_stride);
  for (int index = 0; index < length(tiling_.stages); ++index) add_stage(kernel, index);
}

template <typename Stride>
int TileBuilder::add_walk(Place place, Stride stride_along) {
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

int TileBuilder::add_slot(Slot slot, bool is_invariant) {
  program_.slots.push_back(slot);
  is_invariant_.push_back(is_invariant);
  return length(program_.slots) - 1;
}

int TileBuilder::add_register(DType type, Span span) {
  return add_slot({Slot::Home::Register, type, span});
}

int TileBuilder::emit(TileOp op) {
  bool is_invariant = op.out != kNone && !op.is_store && op.kind != TileOp::Kind::Reduce &&
                      op.kind != TileOp::Kind::Check && (op.walk == kNone || is_fixed(op.walk));
  for (const int in : op.in) is_invariant &= in == kNone || is_invariant_[in];
  is_invariant = is_invariant && (tiling_.has_whole_rows || slot(op.out).span == Span{});
  if (op.out != kNone) is_invariant_[op.out] = is_invariant;
  (is_invariant ? program_.setup : *section_).push_back(op);
  return op.out;
}

void TileBuilder::add_walk(const Access& access, int index, const Binder& binder,
                           int64_t accumulator_stride) {
  if (access.buffer == Access::kAccumulator) {
    const int64_t width = bytes_of(compute_type(access.type));
    add_walk({access.buffer}, [&](const Space::Axis& axis) {
      return &axis == &tiling_.row() ? accumulator_stride * width : width;
    });
    return;
  }
  const bool is_index = access.buffer == Access::kNoBuffer;
  const int64_t unit = is_index ? 1 : bytes_of(access.type);
  const Place place = access.buffer < 0 ? Place{access.buffer, binder.sizes()(access.offset) * unit}
                                        : binder.place(access);
  add_walk(place, [&](const Space::Axis& axis) { return axis.strides[index] * unit; });
}

// The access's own walk goes through the copy, which every block has at the same place.
void TileBuilder::add_stage(const Kernel& kernel, int index) {
  const Tiling::Stage& stage = tiling_.stages[index];
  const int64_t width = bytes_of(kernel.accesses[stage.access].type);
  Walk& staged = program_.walks[stage.access];
  std::erase_if(staged.strides,
                [&](auto stride) { return !contains(tiling_.block_axes, stride.first); });
  const int walk = add_walk(std::exchange(staged.place, {kStagedBuffer, stage.offset}),
                            [&](const Space::Axis& axis) {
                              return stage.strides[&axis - tiling_.space.axes.data()] * width;
                            });
  for (const Instruction::Kind kind : {Instruction::Kind::Load, Instruction::Kind::Store}) {
    const auto is_use = [&](const Instruction& x) {
      return x.kind == kind && x.access == stage.access;
    };
    if (std::ranges::none_of(kernel.code, is_use)) continue;
    const bool is_load = kind == Instruction::Kind::Load;
    (is_load ? program_.stage_loads : program_.stage_stores)
        .push_back({index, walk, width, find_transposition(width, is_load)});
  }
}

int TileBuilder::position_walk() {
  int64_t stride = 1;
  return add_walk({Access::kNoBuffer}, [&](const Space::Axis& axis) {
    return axis.is_reduced ? std::exchange(stride, stride * axis.extent) : 0;
  });
}

bool TileBuilder::is_fixed(int walk) const {
  const int buffer = program_.walks[walk].place.buffer;
  if (buffer == Access::kAccumulator || buffer == kStagedBuffer) return false;
  return std::ranges::all_of(program_.walks[walk].strides, [&](auto stride) {
    return (stride.first == tiling_.column_axis && tiling_.has_whole_rows) ||
           (stride.first == tiling_.row_axis && tiling_.has_whole_columns);
  });
}

Span TileBuilder::span_of_walk(int index) const {
  const Walk& walk = program_.walks[index];
  return {walk.row_stride != 0 && tiling_.rows > 1, walk.column_stride != 0 && tiling_.columns > 1};
}

bool TileBuilder::is_direct(int index, DType type) const {
  const Walk& walk = program_.walks[index];
  const Span span = span_of_walk(index);
  if (!span.columns) return !span.rows || walk.row_stride == bytes_of(type);
  return walk.column_stride == bytes_of(type) &&
         (!span.rows || !has_short_rows_ || walk.row_stride == tiling_.columns * bytes_of(type));
}

int TileBuilder::locate(int walk, DType type, int offset) {
  const Span span = span_of_walk(walk);
  const int out = add_slot({.home = Slot::Home::Memory,
                            .type = type,
                            .span = span,
                            .row_bytes = span.rows ? program_.walks[walk].row_stride : 0,
                            .walk = walk,
                            .is_staged = program_.walks[walk].place.buffer == kStagedBuffer});
  return emit({TileOp::Kind::Locate, out, {offset, kNone, kNone}, walk});
}

bool TileBuilder::is_dense(int index) const {
  const Slot value = slot(index);
  return value.span != kWholeTile || value.home == Slot::Home::Register ||
         (tiling_.has_whole_rows && value.row_bytes == tiling_.columns * bytes_of(value.type));
}

int TileBuilder::spread(int value, Span span) {
  const auto [entry, is_new] = spread_.try_emplace({section_, value, span.rows, span.columns});
  if (is_new) {
    entry->second = emit({.kind = TileOp::Kind::Spread,
                          .out = add_register(slot(value).type, span),
                          .in = {value, kNone, kNone},
                          .transfer = find_gather(size_of(slot(value).type))});
  }
  return entry->second;
}

Span TileBuilder::span_of(std::array<int, 3> operands) const {
  Span span;
  for (const int operand : operands) span = operand == kNone ? span : span | slot(operand).span;
  return span;
}

int TileBuilder::compute(const Formula& formula, std::array<int, 3> in, int out) {
  const Span span = slot(out).span;
  bool is_flat = is_dense(out);
  for (int& operand : in) {
    if (operand == kNone || slot(operand).span == Span{}) continue;
    if (has_short_rows_ && span == kWholeTile && slot(operand).span != kWholeTile)
      operand = spread(operand, span);
    is_flat &= slot(operand).span == span && is_dense(operand);
  }
  return emit({.kind = TileOp::Kind::Compute,
               .out = out,
               .in = in,
               .is_flat = is_flat,
               .is_store = slot(out).home == Slot::Home::Memory,
               .formula = formula,
               .routine = routine_for(formula),
               .cost = 2 + traits(formula.op).cost + (formula.inner ? 1 : 0)});
}

int TileBuilder::convert(int value, DType from, DType to) {
  return compute({ir::Op::Cast, from, to}, {value, kNone, kNone},
                 add_register(to, slot(value).span));
}

}  // namespace onnxfuse::backend::cpu
