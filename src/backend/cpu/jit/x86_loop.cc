// The way of a fused loop through the rows and columns of its tile.
#include "backend/cpu/jit/x86_loop.h"

#include <ranges>

#include "backend/cpu/jit/loop_registers.h"
#include "backend/cpu/jit/x86_lanes.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {

#ifdef __x86_64__
namespace {

using Step = FusedLoop::Step;

// Far enough to cover the latency of memory, and near enough to stay in the L1 cache.
constexpr int kPrefetchedElements = 512;
// For all the copies of one step, with its share of the code around them.
constexpr size_t kMostStepBytes = 1024;

class LoopAssembler : public LaneAssembler {
 public:
  LoopAssembler(const FusedLoop& loop, const LoopRegisters& registers, int64_t vector_bytes)
      : LaneAssembler((loop.steps.size() + 4) * kMostStepBytes, vector_bytes == 64),
        steps_(loop.steps),
        registers_(registers),
        lanes_(static_cast<int>(vector_bytes / 4)),
        copies_(registers.copies()) {
    spare_ = vector(registers.spare());
    const std::array vacant{rsi, r8, r9, r10, r11, rbx, rbp, r12, r13, r14, r15};
    constexpr size_t kCallerSaved = 5;
    for (const Step& step : steps_) {
      if (step.is_stream()) streams_.emplace(step.strip, vacant.at(streams_.size()));
    }
    const auto saved = vacant | std::views::take(streams_.size()) | std::views::drop(kCallerSaved);

    for (const Xbyak::Reg64& pointer : saved) push(pointer);
    for (const auto& [strip, pointer] : streams_) mov(pointer, data_of(strip));
    spread(Step::Kind::Scalar);
    Xbyak::Label row;
    L(row);
    spread(Step::Kind::RowValue);
    if (loop.sum() != nullptr) vxorps(total(), total(), total());
    write_row();
    if (loop.sum() != nullptr) finish_sum(*loop.sum());
    next_row();
    sub(qword[tile_ + offsetof(LoopTile, rows)], 1);
    jg(row, T_NEAR);
    for (const Xbyak::Reg64& pointer : saved | std::views::reverse) pop(pointer);
    vzeroupper();
    ret();
    write_constants();
    if (loop.sum() != nullptr) write_masks();
  }

 private:
  Xbyak::RegExp rows_of(int strip) const {
    return tile_ + offsetof(LoopTile, strips) + strip * sizeof(LoopTile::Rows);
  }
  Xbyak::Address data_of(int strip) const { return qword[rows_of(strip)]; }
  Xbyak::Address row_bytes_of(int strip) const {
    return qword[rows_of(strip) + offsetof(LoopTile::Rows, row_bytes)];
  }
  Xbyak::Address splat_of(int strip) const {
    return ptr[tile_ + offsetof(LoopTile, splats) + strip * kVectorBytes];
  }
  Xbyak::Address spill_of(int index, int copy) const {
    const int vectors = registers_.spill_of(index) * FusedLoop::kMostCopies + copy;
    return ptr[tile_ + offsetof(LoopTile, spills) + vectors * kVectorBytes];
  }
  Xbyak::RegExp element_of(const Step& step, int ahead) const {
    const auto width = static_cast<int>(size_of(step.type));
    return streams_.at(step.strip) + column_ * width + static_cast<size_t>(ahead) * width;
  }

  Xbyak::Ymm total() const { return vector(registers_.total()); }

  void spread(Step::Kind kind) {
    for (const Step& step : steps_) {
      if (step.kind != kind) continue;
      mov(rax, data_of(step.strip));
      vbroadcastss(vector(0), ptr[rax]);
      vmovaps(splat_of(step.strip), vector(0));
      if (kind == Step::Kind::RowValue) move_down(step.strip);
    }
  }

  void finish_sum(const Step& sum) {
    mov(rax, data_of(sum.strip));
    store_sum(total(), dword[rax]);
    move_down(sum.strip);
  }

  // From its element for this row, whose address is in `rax`.
  void move_down(int strip) {
    add(rax, row_bytes_of(strip));
    mov(data_of(strip), rax);
  }

  // Several vectors at a time, which hide each other's latency, and then the rest one by one.
  void write_row() {
    const Xbyak::Address columns = qword[tile_ + offsetof(LoopTile, columns)];
    Xbyak::Label several;
    Xbyak::Label one;
    Xbyak::Label rest;
    xor_(column_, column_);
    mov(last_, columns);
    sub(last_, copies_ * lanes_);
    jl(rest, T_NEAR);
    L(several);
    prefetch(FusedLoop::Prefetch::Along, 0);
    prefetch(FusedLoop::Prefetch::Ahead, 0);
    write_steps(copies_);
    cmp(column_, last_);
    jle(several, T_NEAR);
    jmp(rest, T_NEAR);
    L(one);
    mov(last_, columns);
    sub(last_, lanes_);
    cmp(column_, last_);
    cmovg(column_, last_);
    write_steps(1);
    L(rest);
    cmp(column_, columns);
    jl(one, T_NEAR);
    prefetch(FusedLoop::Prefetch::Ahead, 1 - copies_ * lanes_);
  }

  void next_row() {
    for (const Step& step : steps_) {
      if (step.is_stream() && step.kind != Step::Kind::Fetch)
        add(streams_.at(step.strip), row_bytes_of(step.strip));
    }
  }

  // For a round's worth of elements, which start `first` columns from this one.
  void prefetch(FusedLoop::Prefetch which, int first) {
    for (const Step& step : steps_) {
      if (step.prefetch != which) continue;
      const auto width = static_cast<int>(size_of(step.type));
      Xbyak::RegExp start = element_of(step, kPrefetchedElements);
      if (which == FusedLoop::Prefetch::Ahead) {
        mov(rax, qword[rows_of(step.strip) + offsetof(LoopTile::Rows, ahead)]);
        add(rax, streams_.at(step.strip));
        start = rax + column_ * width;
      }
      for (int at = first; at < first + copies_ * lanes_; at += kCacheLine / width)
        prefetcht0(ptr[start + static_cast<size_t>(int64_t{at} * width)]);
    }
  }

  // A whole tile lies ahead, so it waits in the L2 cache.
  void fetch(const Step& step, int copies) {
    for (int done = 0; done < copies * lanes_; done += Ahead::kElements) {
      prefetcht1(ptr[streams_.at(step.strip)]);
      add(streams_.at(step.strip), row_bytes_of(step.strip));
    }
  }

  void write_steps(int copies) {
    for (int index = 0; index < length(steps_); ++index) {
      if (steps_[index].kind == Step::Kind::Fetch) fetch(steps_[index], copies);
      if (steps_[index].is_in_memory()) continue;
      if (steps_[index].kind == Step::Kind::Sum) {
        add_to_total(index, copies);
        continue;
      }
      share_operand(index, copies);
      for (int copy = 0; copy < copies; ++copy) {
        write_step(index, copy);
        if (registers_.spill_of(index) != LoopRegisters::kNoPlace)
          vmovaps(spill_of(index, copy), out_);
      }
    }
    add(column_, copies * lanes_);
  }

  // The copies are added to each other first, so that a round waits for only one addition.
  void add_to_total(int index, int copies) {
    shared_ = FusedLoop::kNoStep;
    const auto term = [&](int copy) { return value_of(steps_[index].in[0], index, copy); };
    if (copies == 1) {
      load_mask_of_unseen();
      vandps(spare_, spare_, *term(0));
    } else {
      vaddps(spare_, in_register(*term(0), spare_), *term(1));
    }
    for (int copy = 2; copy < copies; ++copy) vaddps(spare_, spare_, *term(copy));
    vaddps(total(), total(), spare_);
  }

  // Into `spare_`. Only a vector that overlaps the one before it starts between two multiples.
  void load_mask_of_unseen() {
    push(last_);
    lea(last_, ptr[column_ - 1]);
    and_(last_, lanes_ - 1);
    lea(rax, ptr[rip + masks_]);
    vmovups(spare_, ptr[rax + last_ * sizeof(float) + sizeof(float)]);
    pop(last_);
  }

  void write_masks() {
    L(masks_);
    for (int lane = 0; lane < 2 * lanes_; ++lane) dd(lane < lanes_ ? 0 : ~0U);
  }

  // The copies load a constant once, for a load with each multiply-add is more than the cache
  // gives.
  void share_operand(int index, int copies) {
    shared_ = FusedLoop::kNoStep;
    const auto& in = steps_[index].in;
    const auto* const operand = std::ranges::find_if(
        in, [&](int step) { return step != FusedLoop::kNoStep && steps_[step].is_in_memory(); });
    if (operand == in.end() || copies == 1 || steps_[index].is_shift()) return;
    vmovaps(vector(registers_.shared()), *value_of(*operand, index, 0));
    shared_ = *operand;
  }

  void write_step(int index, int copy) {
    const Step& step = steps_[index];
    out_ = vector(registers_.of(index, copy));
    const auto [a, b, c] =
        std::array{value_of(step.in[0], index, copy), value_of(step.in[1], index, copy),
                   value_of(step.in[2], index, copy)};
    switch (step.kind) {
      case Step::Kind::Load:
        return load(step.type, ptr[element_of(step, copy * lanes_)]);
      case Step::Kind::Store:
        if (step.bypasses_cache) return stream(step.type, *a, ptr[element_of(step, copy * lanes_)]);
        return store(step.type, *a, ptr[element_of(step, copy * lanes_)]);
      case Step::Kind::Narrow:
        return narrow(step.type, *a);
      case Step::Kind::Saturate:
        return saturate(step.type, *a);
      case Step::Kind::Lane:
        if (step.is(LaneOp::Require))
          return require(*a, dword[tile_ + offsetof(LoopTile, gives_up)]);
        if (step.is_shift()) return shift(step.lane_op, *a, steps_[step.in[1]].bits);
        return apply(step.lane_op, *a, *b, *c);
      default:
        if (step.op == ir::Op::Select) return select(*a, *b, *c);
        if (step.type == DType::Float32) return map_floats(step.op, *a, *b, *c);
        return map_integers(step.op, *a, *b);
    }
  }

  std::shared_ptr<const Operand> value_of(int index, int reader, int copy) {
    if (index == FusedLoop::kNoStep) return std::make_shared<Operand>();
    if (index == shared_) return std::make_shared<Xbyak::Ymm>(vector(registers_.shared()));
    if (steps_[index].is_splat())
      return std::make_shared<Xbyak::Address>(splat_of(steps_[index].strip));
    if (steps_[index].kind == Step::Kind::Constant)
      return std::make_shared<Xbyak::Address>(constant(steps_[index].bits));
    if (registers_.is_spilled_at(index, reader))
      return std::make_shared<Xbyak::Address>(spill_of(index, copy));
    return std::make_shared<Xbyak::Ymm>(vector(registers_.of(index, copy)));
  }

  const std::vector<Step>& steps_;
  const LoopRegisters& registers_;
  int lanes_;
  int copies_;
  int shared_ = FusedLoop::kNoStep;      // The step that is in the shared register.
  std::map<int, Xbyak::Reg64> streams_;  // By strip.
  Xbyak::Label masks_;
  Xbyak::Reg64 tile_ = rdi;
  Xbyak::Reg64 column_ = rcx;
  Xbyak::Reg64 last_ = rdx;  // The last column at which a round of the loop may start.
};

}  // namespace

std::shared_ptr<const LoopCode> assemble_for_x86(const FusedLoop& loop, int64_t vector_bytes) {
  const auto registers = LoopRegisters::assign(loop, vector_bytes == 64 ? 32 : 16);
  if (!registers) return nullptr;
  const auto code = std::make_shared<LoopAssembler>(loop, *registers, vector_bytes);
  if (!code->setProtectModeRE(false)) return nullptr;
  return std::make_shared<LoopCode>(
      LoopCode{code->getCode<void (*)(LoopTile&)>(), vector_bytes / 4, code});
}
#else
std::shared_ptr<const LoopCode> assemble_for_x86(const FusedLoop&, int64_t) { return nullptr; }
#endif

}  // namespace onnxfuse::backend::cpu
