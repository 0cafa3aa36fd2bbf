#include "compiler/fusion/kernel_writer.h"

#include "core/util.h"

namespace onnxfuse::compiler {
namespace {

using ir::Op;
using Kind = Instruction::Kind;

// Past this many axes, a division is cheaper than yet another loop.
constexpr size_t kMostAxes = 24;

void append(std::vector<int64_t>& key, Dim dim) {
  key.push_back(dim.identity().first);
  key.push_back(dim.identity().second);
}

}  // namespace

void Affine::append_key(std::vector<int64_t>& key) const {
  append(key, offset);
  for (const Dim stride : strides) append(key, stride);
  key.push_back(extra);
}

int KernelWriter::emit(Instruction instruction) {
  const auto number = [](auto field) { return static_cast<int64_t>(field); };
  const auto& [a, b, c] = instruction.operands;
  std::vector<int64_t> key{number(instruction.kind),
                           number(instruction.type),
                           number(instruction.op),
                           number(instruction.reducer),
                           number(instruction.stored),
                           number(instruction.is_approximate),
                           instruction.access,
                           a,
                           b,
                           c};
  append(key, instruction.value);
  const auto [entry, is_new] = instructions_.emplace(std::move(key), length(kernel_.code));
  if (is_new) kernel_.code.push_back(instruction);
  return entry->second;
}

int KernelWriter::constant(DType type, ir::Scalar value) {
  return emit({.kind = Kind::Constant, .type = compute_type(type), .value = value});
}

int KernelWriter::map(Op op, int a, int b, int c) {
  const int last = c != kNone ? c : b != kNone ? b : a;
  const DType type = is_comparison(op) ? DType::Int32 : (*this)[last].type;
  return emit({.kind = Kind::Map, .type = type, .operands = {a, b, c}, .op = op});
}

int KernelWriter::convert(int value, DType type) {
  if ((*this)[value].type == type) return value;
  return emit({.kind = Kind::Map, .type = type, .operands = {value, kNone, kNone}, .op = Op::Cast});
}

int KernelWriter::narrow(int value, DType stored) {
  const DType type = compute_type(stored);
  if (type == stored || stored == DType::Bool) return value;
  const Instruction& source = (*this)[value];
  if (source.kind == Kind::Constant && is_float(type))
    return constant(type, ir::compute(Op::Cast, type, stored, source.value));
  if (source.kind == Kind::Narrow && source.stored == stored) return value;
  if (source.kind == Kind::Load && kernel_.accesses[source.access].type == stored) return value;
  return emit(
      {.kind = Kind::Narrow, .type = type, .operands = {value, kNone, kNone}, .stored = stored});
}

int KernelWriter::both(int a, int b) {
  if (a == kNone || b == kNone) return std::max(a, b);
  return map(Op::And, a, b);
}

int KernelWriter::access(int buffer, DType type, const Affine& address) {
  std::vector<int64_t> key{buffer};
  Affine{address.offset, address.strides}.append_key(key);
  const auto [entry, is_new] = accesses_.emplace(std::move(key), length(kernel_.accesses));
  if (is_new) kernel_.accesses.push_back({buffer, type, address.offset, address.strides});
  return entry->second;
}

int KernelWriter::load(int buffer, DType type, const Affine& address, int condition) {
  return emit({.kind = Kind::Load,
               .type = compute_type(type),
               .operands = {address.extra, condition, kNone},
               .access = access(buffer, type, address)});
}

void KernelWriter::store(int buffer, DType type, const Affine& address, int value) {
  const Instruction& source = (*this)[value];
  if (source.kind == Kind::Narrow && source.stored == type) value = source.operands[0];
  emit({.kind = Kind::Store,
        .type = compute_type(type),
        .operands = {value, kNone, kNone},
        .access = access(buffer, type, address)});
}

Affine KernelWriter::position(bool with_reduced_axes) const {
  Affine result = fixed(0);
  Dim stride = 1;
  for (int axis = length(kernel_.axes) - 1; axis >= 0; --axis) {
    const auto [extent, is_reduced] = kernel_.axes[axis];
    if (known_equal(extent, 1) || (is_reduced && !with_reduced_axes)) continue;
    result.strides[axis] = std::exchange(stride, stride * extent);
  }
  return result;
}

Affine KernelWriter::add(Affine a, const Affine& b, Dim scale) {
  if (known_equal(scale, 0)) return a;
  a.offset += b.offset * scale;
  for (size_t axis = 0; axis < a.strides.size(); ++axis) a.strides[axis] += b.strides[axis] * scale;
  if (b.extra == kNone) return a;
  const int scaled =
      known_equal(scale, 1) ? b.extra : map(Op::Mul, b.extra, constant(DType::Int64, scale));
  a.extra = a.extra == kNone ? scaled : map(Op::Add, a.extra, scaled);
  return a;
}

// Succeeds if the terms that the divisor does not divide stay, all together, within [0, divisor).
std::optional<std::pair<Affine, Affine>> KernelWriter::divide_exactly(const Affine& a,
                                                                      Dim divisor) const {
  if (a.extra != kNone) return std::nullopt;
  Affine quotient = fixed(0);
  Affine remainder = fixed(a.offset);
  if (const auto whole = known_quotient(a.offset, divisor)) {
    quotient.offset = *whole;
    remainder.offset = 0;
  } else if (a.offset.is_static() && divisor.is_static() && divisor > 0) {
    quotient.offset = a.offset / divisor;
    remainder.offset = a.offset % divisor;
  }
  Dim lowest = remainder.offset;
  Dim highest = remainder.offset;
  for (size_t axis = 0; axis < a.strides.size(); ++axis) {
    const Dim stride = a.strides[axis];
    if (const auto whole = known_quotient(stride, divisor)) {
      quotient.strides[axis] = *whole;
      continue;
    }
    if (stride.lowest() < 0 && stride.highest() > 0) return std::nullopt;
    remainder.strides[axis] = stride;
    (stride.lowest() < 0 ? lowest : highest) += stride * (kernel_.axes[axis].extent - 1);
  }
  if (lowest.lowest() < 0 || !known_less(highest, divisor)) return std::nullopt;
  return std::pair(quotient, remainder);
}

void KernelWriter::request_split(const Affine& a, Dim divisor) const {
  if (keeps_axes_ || a.extra != kNone || kernel_.axes.size() >= kMostAxes) return;
  for (int axis = 0; axis < length(a.strides); ++axis) {
    const std::optional<Dim> inner = known_quotient(divisor, a.strides[axis]);
    if (!inner || inner->lowest() < 0 || known_equal(*inner, 1)) continue;
    const std::optional<Dim> outer = known_quotient(kernel_.axes[axis].extent, *inner);
    if (outer && !known_equal(*outer, 1)) throw AxisSplit{axis, *outer, *inner};
  }
}

std::pair<Affine, Affine> KernelWriter::divide(const Affine& a, Dim divisor) {
  if (known_equal(divisor, 1)) return {a, fixed(0)};
  if (auto parts = divide_exactly(a, divisor)) return *parts;
  request_split(a, divisor);
  const int dividend = value_of(a);
  const int by = constant(DType::Int64, divisor);
  const int quotient = map(Op::Div, dividend, by);
  return {computed(quotient), computed(map(Op::Sub, dividend, map(Op::Mul, quotient, by)))};
}

int KernelWriter::value_of(const Affine& a) {
  const bool is_fixed = known_equal(a.strides, Dims(a.strides.size()));
  if (is_fixed && a.extra != kNone && known_equal(a.offset, 0)) return a.extra;
  const int affine = is_fixed ? constant(DType::Int64, a.offset)
                              : emit({.kind = Kind::Index,
                                      .type = DType::Int64,
                                      .access = access(Access::kNoBuffer, DType::Int64, a)});
  return a.extra == kNone ? affine : map(Op::Add, affine, a.extra);
}

Kernel KernelWriter::finish() && {
  keeps_axes_ ? remove_dead_code(kernel_) : tidy(kernel_);
  return std::move(kernel_);
}

}  // namespace onnxfuse::compiler
