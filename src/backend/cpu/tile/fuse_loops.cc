#include "backend/cpu/tile/fuse_loops.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <span>

#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

using LoopStep = FusedLoop::Step;

// A longer run saves next to nothing more, and is less likely to have been compiled before.
constexpr size_t kLongestRun = 48;

// A shorter row would end too often. In a longer one, the running sum would have too many terms.
constexpr int64_t kShortestSummedRow = 64;
constexpr int64_t kLongestSummedRow = 8192;

/// What the whole program does with a slot.
struct SlotUse {
  int reads = 0;
  bool is_accumulator = false;
};

bool is_fusible(const TileProgram& program, const TileOp& op) {
  if (op.kind != TileOp::Kind::Compute || program.slots[op.out].span == Span{}) return false;
  const Formula& formula = op.formula;
  if (formula.op != ir::Op::Cast) {
    return (FusedLoop::can_map(formula.op, formula.from) || formula.lane_function()) &&
           (!formula.inner || FusedLoop::can_map(*formula.inner, formula.from));
  }
  // Only whole lanes can be spread along a row.
  const bool is_spread = program.slots[op.in[0]].span != program.slots[op.out].span;
  return FusedLoop::can_hold(formula.from) && FusedLoop::can_hold(formula.to) &&
         (!is_spread || size_of(formula.from) == 4);
}

/// Writes the loop for a run. A slot of a short type is held as it would be when read back.
class LoopWriter {
 public:
  LoopWriter(const TileProgram& program, const std::vector<SlotUse>& uses,
             std::span<const TileOp> run)
      : program_(program), uses_(uses) {
    fusion_.members.assign(run.begin(), run.end());
    fusion_.span = program.slots[run[0].out].span;
    fusion_.is_flat = std::ranges::all_of(run, &TileOp::is_flat);
    for (const TileOp& op : run) {
      for (const int in : op.in) ++reads_[in];
    }
  }

  Fusion write() && {
    for (const TileOp& op : fusion_.members) {
      if (op.kind == TileOp::Kind::Reduce) {
        add_sum(op);
        continue;
      }
      const int value = result_of(op);
      const bool is_short = op.formula.op == ir::Op::Cast && size_of(op.formula.to) < 4;
      const DType stored = is_short ? op.formula.to : DType::Int32;
      if (op.is_store || uses_[op.out].reads > reads_[op.out]) {
        add_stream(LoopStep::Kind::Store, op.out, stored, value);
        fusion_.is_in_place |= uses_[op.out].is_accumulator;
      }
      const bool is_narrowed = is_short && !op.formula.saturates && reads_[op.out] > 0;
      values_[op.out] = is_narrowed ? add(LoopStep::Kind::Narrow, stored, value) : value;
    }
    // A loop that gives up must leave its operands as they were.
    const bool is_sound = !fusion_.is_in_place || !fusion_.loop.may_give_up();
    if (is_sound && length(fusion_.strips) <= FusedLoop::kMostStrips)
      fusion_.code = compile_loop(fusion_.loop);
    return std::move(fusion_);
  }

 private:
  int add(const LoopStep& step) {
    fusion_.loop.steps.push_back(step);
    return length(fusion_.loop.steps) - 1;
  }
  int add(LoopStep::Kind kind, DType type, int in, ir::Op op = {}) {
    return add({kind, type, {in, kNone, kNone}, op});
  }
  int add_strip(LoopStep step, int slot) {
    step.strip = length(fusion_.strips);
    fusion_.strips.push_back(slot);
    return add(step);
  }

  int add_stream(LoopStep::Kind kind, int index, DType type, int in = kNone) {
    using enum FusedLoop::Prefetch;
    const Slot& slot = program_.slots[index];
    const bool is_cold = slot.home == Slot::Home::Memory && !slot.is_staged &&
                         !uses_[index].is_accumulator && slot.span == fusion_.span;
    const bool is_nearly_one_run =
        fusion_.has_long_rows(program_.tiling) ||
        (slot.row_bytes > 0 && slot.row_bytes <= 2 * program_.tiling.columns * slot.width);
    const FusedLoop::Prefetch prefetch = !is_cold ? Nothing : is_nearly_one_run ? Along : Ahead;
    if (prefetch == Ahead) fusion_.scattered.push_back(length(fusion_.strips));
    return add_strip({.kind = kind, .type = type, .in = {in, kNone, kNone}, .prefetch = prefetch},
                     index);
  }

  void add_sum(const TileOp& op) {
    int term = value_of(op.in[0], DType::Float32);
    if (op.squares)
      term = add({LoopStep::Kind::Map, DType::Float32, {term, term, kNone}, ir::Op::Mul});
    add_strip({LoopStep::Kind::Sum, DType::Float32, {term, kNone, kNone}}, op.out);
  }

  int value_of(int slot, DType type) {
    if (slot == kNone) return FusedLoop::kNoStep;
    if (const auto known = values_.find(slot); known != values_.end()) return known->second;
    const Span span = program_.slots[slot].span;
    if (fusion_.span.columns ? span.columns : span.rows)
      return values_[slot] = add_stream(LoopStep::Kind::Load, slot, type);
    return values_[slot] = add_strip(
               {span.rows ? LoopStep::Kind::RowValue : LoopStep::Kind::Scalar, type}, slot);
  }

  int result_of(const TileOp& op) {
    const auto [outer, from, to, inner, use, saturates] = op.formula;
    std::array in{value_of(op.in[0], from), value_of(op.in[1], from), value_of(op.in[2], from)};
    if (saturates) return add(LoopStep::Kind::Saturate, to, in[0]);
    if (outer == ir::Op::Cast && compute_type(from) == compute_type(to)) return in[0];
    if (inner) in = {add_map(*inner, from, {in[0], in[1], kNone}, op.in[1]), in[2], kNone};
    if (const auto function = op.formula.lane_function())
      return fusion_.loop.add_function(function->program(), in[0]);
    return add_map(outer, from, in, op.in[inner ? 2 : 1]);
  }

  // An extreme takes three instructions to pass on NaN, but only one beside a bound that is not
  // NaN.
  int add_map(ir::Op op, DType type, std::array<int, 3> in, int second_slot) {
    const bool is_bounded = (op == ir::Op::Max || op == ir::Op::Min) && type == DType::Float32 &&
                            program_.slots[second_slot].home == Slot::Home::Constant;
    const float bound =
        is_bounded ? std::bit_cast<float>(static_cast<uint32_t>(program_.slots[second_slot].offset))
                   : NAN;
    if (std::isnan(bound) || (bound == 0 && std::signbit(bound)))
      return add({LoopStep::Kind::Map, type, in, op});
    const auto add_lane = [&](LaneOp lane_op, int x) {
      return add({.kind = LoopStep::Kind::Lane,
                  .type = type,
                  .in = {in[1], x, kNone},
                  .lane_op = lane_op});
    };
    const int extreme = add_lane(op == ir::Op::Max ? LaneOp::Max : LaneOp::Min, in[0]);
    // Of two zeros, the routine gives the bound.
    return bound == 0 ? add_lane(LaneOp::Add, extreme) : extreme;
  }

  const TileProgram& program_;
  const std::vector<SlotUse>& uses_;
  Fusion fusion_;
  std::map<int, int> reads_;   // For each slot, those within the run.
  std::map<int, int> values_;  // For each slot, its step.
};

class LoopFuser {
 public:
  explicit LoopFuser(TileProgram& program) : program_(program), uses_(program.slots.size()) {
    for (const Section* section : program.sections()) {
      for (const TileOp& op : *section) {
        for (const int in : op.in) {
          if (in != kNone) ++uses_[in].reads;
        }
        if (op.kind == TileOp::Kind::Locate)
          uses_[op.out].is_accumulator =
              program.walks[op.walk].place.buffer == Access::kAccumulator;
      }
    }
  }

  // An operation that needs nothing from the open run goes before it, and leaves it open.
  void fuse(Section& section) {
    Section run;
    const auto close = [&] { append(std::exchange(run, {}), section); };
    const auto is_from_run = [&](int slot) {
      return std::ranges::count(run, slot, &TileOp::out) > 0;
    };
    for (const TileOp& op : std::exchange(section, {})) {
      const bool must_follow = op.is_store || std::ranges::any_of(op.in, is_from_run);
      if (must_follow && may_end_with(run, op)) {
        run.push_back(op);
        close();
      } else if (!is_fusible(program_, op)) {
        if (must_follow) close();
        section.push_back(op);
      } else if (run.empty() || (span_of(op) == span_of(run[0]) && run.size() < kLongestRun)) {
        run.push_back(op);
      } else if (must_follow || (span_of(op) | span_of(run[0])) == span_of(op)) {
        close();
        run.push_back(op);
      } else {
        section.push_back(op);
      }
    }
    close();
  }

 private:
  Span span_of(const TileOp& op) const { return program_.slots[op.out].span; }

  bool may_end_with(const Section& run, const TileOp& op) const {
    if (!op.is_float_sum || !op.along_rows || program_.slots[op.in[0]].span == span_of(op) ||
        !span_of(run[0]).columns)
      return false;
    const Tiling& tiling = program_.tiling;
    const int64_t terms = tiling.columns * (op.is_flat ? tiling.rows : 1);
    return terms >= kShortestSummedRow && terms <= kLongestSummedRow &&
           (!op.is_flat || std::ranges::all_of(run, &TileOp::is_flat));
  }

  void append(std::span<const TileOp> run, Section& section) {
    if (run.empty()) return;
    if (run.size() == 1 && !span_of(run[0]).columns) return section.push_back(run[0]);
    Fusion fusion = LoopWriter(program_, uses_, run).write();
    if (fusion.code == nullptr) {
      if (run.size() == 1) return section.push_back(run[0]);
      append(run.first(run.size() / 2), section);
      return append(run.subspan(run.size() / 2), section);
    }
    section.push_back({.kind = TileOp::Kind::Fused,
                       .fusion = length(program_.fusions),
                       .is_store = std::ranges::any_of(run, &TileOp::is_store)});
    program_.fusions.push_back(std::move(fusion));
  }

  TileProgram& program_;
  std::vector<SlotUse> uses_;
};

bool is_one_loop(const TileProgram& program) {
  if (program.fusions.size() != 1 || !program.sweeps.empty() || !program.fusions[0].span.columns ||
      program.fusions[0].loop.may_give_up())
    return false;
  const auto is_in_register = [&](int slot) {
    return program.slots[slot].home == Slot::Home::Register && program.slots[slot].span.rows;
  };
  return std::ranges::none_of(program.fusions[0].strips, is_in_register) &&
         std::ranges::all_of(program.kept[0], [&](const TileOp& op) {
           return op.kind == TileOp::Kind::Fused || op.kind == TileOp::Kind::Locate ||
                  (op.out != kNone && !op.is_store && !program.slots[op.out].span.rows);
         });
}

}  // namespace

void fuse_loops(TileProgram& program) {
  static_assert(FusedLoop::kNoStep == kNone);
  if (!can_compile_loops()) return;
  LoopFuser fuser(program);
  for (Section& section : program.kept) fuser.fuse(section);
  for (Section& section : program.sweeps) fuser.fuse(section);
  program.is_one_loop = is_one_loop(program);
}

}  // namespace onnxfuse::backend::cpu
