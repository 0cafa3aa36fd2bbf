#include "backend/cuda/codegen/variant.h"

#include <bit>
#include <map>

#include "backend/cuda/runtime/prelude/abi.cuh"
#include "core/fail.h"
#include "core/util.h"

namespace onnxfuse::backend::cuda {
namespace {

using Kind = Instruction::Kind;
using Role = Variant::Role;

// Leaves room above the largest index for the threads that run past the end.
constexpr int64_t kNarrowLimit = int64_t{1} << 31;

class VariantChooser {
 public:
  VariantChooser(const Kernel& kernel, const Space& space, const Scheduled& scheduled,
                 const Binder& binder)
      : kernel_(kernel), space_(space), binder_(binder), parts_(scheduled.parts) {
    variant_.schedule = scheduled.schedule;
  }

  BoundVariant run() && {
    variant_.is_wide = needs_wide_indices();
    const int64_t kept_size = kept_.padded(size_of_axes(kept_.axes));
    const int64_t kept_blocks = schedule_.tile
                                    ? count_tiles(*schedule_.tile)
                                    : ceil_div(kept_size, int64_t{kept_.lanes} * kept_.width);
    bound_.blocks = kept_blocks * parts_;
    if (schedule_.interleaved_axes > 0) {
      const std::vector leading(swept_.axes.begin(),
                                swept_.axes.begin() + schedule_.interleaved_axes);
      variant_.slices = divisor_term(leading);
      bound_.blocks = round_up(parts_, std::max<int64_t>(size_of_axes(leading), 1));
    }
    if (bound_.blocks >= kNarrowLimit)
      fail<InputError>("a kernel would need more than 2^31 blocks");
    variant_.kept_size = size_term(kept_);
    variant_.swept_size = size_term(swept_);

    const bool has_fixed_parts =
        schedule_.sharing == Schedule::Sharing::None || schedule_.is_resident ||
        (!variant_.kept_size.is_parameter && !variant_.swept_size.is_parameter);
    variant_.parts = has_fixed_parts ? Term{parts_} : parameter(Role::Divisor, parts_);
    variant_.fastest_blocks = variant_.parts;
    if (schedule_.kept_blocks_are_fastest() && !variant_.parts.is(1)) {
      variant_.fastest_blocks = variant_.kept_size.is_parameter
                                    ? parameter(Role::Divisor, kept_blocks)
                                    : Term{kept_blocks};
    }
    if (schedule_.peeled >= 0) {
      const ir::Dim offset = kernel_.accesses[schedule_.peeled].offset;
      const int64_t phase = binder_.sizes()(offset) & (swept_.width - 1);
      variant_.peel_phase = offset.is_static() ? Term{phase} : parameter(Role::Size, phase);
    }
    for (const Instruction& instruction : kernel_.code)
      variant_.steps.push_back(make_step(instruction));
    if (schedule_.sharing == Schedule::Sharing::Split) {
      need_control();
      bound_.launches = compiler::ReductionPasses(kernel_).count();
      if (bound_.launches > 1) variant_.pass = parameter(Role::Size, 0);
    }
    return std::move(bound_);
  }

 private:
  int64_t size_of_axes(const std::vector<int>& axes) const {
    return product_of(map_to_vector(axes, [&](int axis) { return space_.axes[axis].extent; }));
  }

  int64_t count_tiles(const KeptTile& tile) {
    const Side down{{kept_.axes.begin(), kept_.axes.begin() + tile.axes_down}};
    const Side across{{kept_.axes.begin() + tile.axes_down, kept_.axes.end()}};
    const int64_t tiles_down = ceil_div(size_of_axes(down.axes), tile.height);
    variant_.kept_rows = size_term(down);
    variant_.kept_columns = size_term(across);
    variant_.tiles_down =
        is_static(down.axes) ? Term{tiles_down} : parameter(Role::Divisor, tiles_down);
    return tiles_down * round_up(ceil_div(size_of_axes(across.axes), tile.width), tile.swath);
  }

  bool needs_wide_indices() const {
    int64_t largest =
        std::max(kept_.padded(size_of_axes(kept_.axes)), swept_.padded(size_of_axes(swept_.axes)));
    for (size_t access = 0; access < kernel_.accesses.size(); ++access) {
      __int128_t reach = 0;
      for (const Space::Axis& axis : space_.axes)
        reach += __int128_t{std::abs(axis.strides[access])} * axis.extent;
      if (reach >= kNarrowLimit) return true;
    }
    return largest >= kNarrowLimit;
  }

  Term declare(Role role, int position, DType type = {}) {
    variant_.parameters.push_back({role, type});
    return {position, true};
  }

  Term parameter(Role role, int64_t value) {
    if (role == Role::Divisor && !variant_.is_wide)
      return declare(role, bound_.arguments.add(divisor_of(value)));
    return declare(
        role, bound_.arguments.add(role == Role::Divisor ? std::max<int64_t>(value, 1) : value));
  }

  // Equal numbers share a parameter, so that the compiler can share the arithmetic on them.
  Term shared_parameter(Role role, int64_t identity, int64_t value) {
    const auto [entry, is_new] = shared_.try_emplace({role, identity});
    if (is_new) entry->second = parameter(role, value);
    return entry->second;
  }

  bool is_static(const std::vector<int>& axes) const {
    return std::ranges::all_of(axes,
                               [&](int axis) { return kernel_.axes[axis].extent.is_static(); });
  }

  Term size_term(const Side& side) {
    const int64_t size = side.padded(size_of_axes(side.axes));
    return is_static(side.axes) ? Term{size} : parameter(Role::Size, size);
  }

  Term divisor_term(const std::vector<int>& axes) {
    int64_t members = 0;
    for (const int axis : axes) members |= int64_t{1} << axis;
    return is_static(axes) ? Term{size_of_axes(axes)}
                           : shared_parameter(Role::Divisor, members, size_of_axes(axes));
  }

  void need_control() {
    if (!variant_.control.is_parameter)
      variant_.control = declare(Role::Control, bound_.arguments.add_control());
  }

  Term scalar(DType type, ir::Scalar value) {
    if (value.is_static()) return {binder_.sizes()(value)};
    int64_t bits = 0;
    ir::store_scalar(type, &bits, binder_.sizes()(value));
    return declare(Role::Scalar, bound_.arguments.add(bits), type);
  }

  Addressing address(int access, const Side& side) {
    const std::vector<Stretch> walk = stretches(kernel_, space_, access, side.axes);
    Addressing addressing;
    for (const Stretch& stretch : walk) {
      const ir::Dim stride =
          stretch.axes.empty() ? 0 : kernel_.accesses[access].strides[stretch.axes[0]];
      addressing.digits.push_back(
          {&stretch == &walk.back() ? Term{} : divisor_term(stretch.axes),
           stride.is_static()
               ? Term{stretch.stride}
               : shared_parameter(Role::Stride, stride.identity().first, stretch.stride)});
    }
    const bool is_shifted = &side == &swept_ && schedule_.peeled >= 0;
    addressing.is_linear =
        !side.is_interleaved &&
        (walk.size() == 1 ||
         (walk[0].extent % (side.overlapped != 0 ? side.overlapped : side.width) == 0 &&
          !is_shifted));
    return addressing;
  }

  // A number that divides the value of an int64 instruction.
  int64_t factor_of(int index) const {
    if (index == kNone) return 0;
    const Instruction& instruction = kernel_.code[index];
    const auto [a, b, c] = instruction.operands;
    if (instruction.kind == Kind::Constant)
      return std::gcd(instruction.value.known_factor(), int64_t{16});
    if (instruction.is(ir::Op::Mul)) return std::gcd(factor_of(a) * factor_of(b), int64_t{16});
    return instruction.is(ir::Op::Add) ? std::gcd(factor_of(a), factor_of(b)) : 1;
  }

  // Whether peeling aligns this access along with the one that it is done for.
  bool follows_peel(int access) const {
    const int lead = schedule_.peeled;
    const auto offset = [&](int which) { return binder_.sizes()(kernel_.accesses[which].offset); };
    const auto agrees = [&](const Space::Axis& axis) {
      return (axis.strides[access] - axis.strides[lead]) % swept_.width == 0;
    };
    return (offset(access) - offset(lead)) % swept_.width == 0 &&
           std::ranges::all_of(space_.axes, agrees);
  }

  int word_bytes(const Instruction& instruction, const Packing& packing, Place place) const {
    const auto element = static_cast<int64_t>(size_of(kernel_.accesses[instruction.access].type));
    int64_t multiple = packing.count;
    multiple |= factor_of(instruction.further_offset());
    if (schedule_.peeled >= 0) {
      if (!follows_peel(instruction.access)) return static_cast<int>(element);
      return alignment_of(binder_.alignment({place.buffer, 0}) | multiple * element);
    }
    for (const Side* side : {&kept_, &swept_}) {
      const bool is_packed = (side == &kept_ ? packing.kept_step : packing.swept_step) != 0;
      const std::vector<Stretch> walk = stretches(kernel_, space_, instruction.access, side->axes);
      if (is_packed) multiple |= side->overlapped;
      for (size_t i = is_packed ? 1 : 0; i < walk.size(); ++i) multiple |= walk[i].stride;
    }
    return alignment_of(binder_.alignment(place) | multiple * element);
  }

  Packing pack(const Instruction& instruction, const Variant::Step& step, Place place) const {
    // The stride within a patch, where there is one and it is all that differs.
    const auto stride = [&](const Side& side, const Addressing& addressing,
                            bool Variant::Step::* varies) {
      const bool is_disturbed = std::ranges::any_of(
          std::array{instruction.further_offset(), instruction.condition()},
          [&](int operand) { return operand != kNone && variant_.steps[operand].*varies; });
      const Term term = addressing.digits[0].stride;
      return side.width > 1 && addressing.is_linear && !is_disturbed && !term.is_parameter
                 ? term.value
                 : 0;
    };
    const int64_t along = stride(swept_, step.swept, &Variant::Step::varies_in_swept);
    const int64_t across = stride(kept_, step.kept, &Variant::Step::varies_in_kept);
    const int area = kept_.width * swept_.width;
    Packing packing;
    if (along == 1 && across == swept_.width && variant_.swept_size.is(swept_.width)) {
      packing = {swept_.width, 1, area};
    } else if (across == 1 && along == kept_.width &&
               (variant_.kept_size.is(kept_.width) || step.kept.digits[0].extent.is(kept_.width))) {
      packing = {1, kept_.width, area};
    } else if (along == 1) {
      packing = {0, 1, swept_.width};
    } else if (across == 1) {
      packing = {1, 0, kept_.width};
    }
    packing.word_bytes = word_bytes(instruction, packing, place);
    return packing;
  }

  Variant::Step make_step(const Instruction& instruction) {
    Variant::Step step;
    for (const int operand : instruction.operands) {
      if (operand == kNone) continue;
      step.varies_in_kept |= variant_.steps[operand].varies_in_kept;
      step.varies_in_swept |= variant_.steps[operand].varies_in_swept;
    }
    if (instruction.kind == Kind::Constant)
      step.value = scalar(instruction.type, instruction.value);
    if (instruction.kind == Kind::Map && is_check(instruction.op)) {
      need_control();
      step.value = declare(Role::Scalar, bound_.arguments.add(instruction.origin), DType::Int32);
    }
    if (instruction.kind == Kind::Reduce) {
      step.varies_in_kept = kept_.width > 1;
      step.varies_in_swept = false;
      if (schedule_.sharing == Schedule::Sharing::Split) step.value = post_partials();
    }
    if (instruction.access == kNone) return step;

    const Access& access = kernel_.accesses[instruction.access];
    step.kept = address(instruction.access, kept_);
    step.swept = address(instruction.access, swept_);
    step.varies_in_kept |= kept_.width > 1 && !step.kept.is_constant_in_patch();
    step.varies_in_swept |= swept_.width > 1 && !step.swept.is_constant_in_patch();
    if (instruction.kind == Kind::Index) {
      step.value = scalar(DType::Int64, access.offset);
      return step;
    }
    const Place place = binder_.place(access);
    const Role role = instruction.kind == Kind::Load ? Role::Source : Role::Destination;
    step.value = declare(role, bound_.arguments.add(place), access.type);
    step.packing = pack(instruction, step, place);
    return step;
  }

  // One partial for each kept position of each block.
  Term post_partials() {
    constexpr int64_t kLargestPartial = 16;
    const int64_t offset = bound_.scratch_bytes;
    bound_.scratch_bytes += bound_.blocks * kept_.lanes * kept_.width * kLargestPartial;
    return declare(Role::Partials, bound_.arguments.add(Scratch{offset}));
  }

  const Kernel& kernel_;
  const Space& space_;
  const Binder& binder_;
  int64_t parts_;
  BoundVariant bound_{};
  Variant& variant_ = bound_.variant;
  const Schedule& schedule_ = variant_.schedule;
  const Side& kept_ = schedule_.kept;
  const Side& swept_ = schedule_.swept;
  std::map<std::pair<Role, int64_t>, Term> shared_;
};

}  // namespace

bool Addressing::is_constant() const {
  return std::ranges::all_of(digits, [](const Digit& digit) { return digit.stride.is(0); });
}

BoundVariant choose_variant(const Kernel& kernel, const Space& space, const Scheduled& scheduled,
                            const Binder& binder) {
  return VariantChooser(kernel, space, scheduled, binder).run();
}

compiler::ReductionPasses passes_under(const Schedule& schedule, Kernel kernel) {
  for (const int axis : schedule.swept.axes) kernel.axes[axis].is_reduced = true;
  return compiler::ReductionPasses(kernel);
}

}  // namespace onnxfuse::backend::cuda
