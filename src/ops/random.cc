// Each random number is a hash of a key, the number of the draw and its own position. So it does
// not depend on the device or on threads, and it fuses like any other pointwise work.

#include "ops/random.h"

#include <numbers>
#include <random>

#include "ops/operator.h"

namespace onnxfuse::ops {
namespace {

// This, and the constants of `scramble`, are those of SplitMix64.
constexpr uint64_t kIncrement = 0x9E3779B97F4A7C15;

uint64_t key_of(OpContext& op) {
  if (const auto* seed = op.node().attribute<float>("seed")) return ir::bits_of_real(*seed);
  if (const auto* seed = op.node().attribute<int64_t>("seed")) return *seed;
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

// In [0, 1), with as many random digits as `type` holds. Other `stream`s are independent.
Value uniform(OpContext& op, const Dims& shape, DType type, int stream = 0) {
  const Value start =
      scramble(scramble(op.host().draw_number() * kIncrement + key_of(op)) + stream);
  const Value bits = random_bits(start, reshape(op.builder().iota(product(shape)), shape));
  if (type == DType::Float64) return cast(bits >> 11, type) * 0x1p-53;
  const int digits = type == DType::Float16 ? 11 : type == DType::BFloat16 ? 8 : 24;
  return cast(cast(bits >> (64 - digits), DType::Int32), DType::Float32) * (1.0 / (1 << digits));
}

Dims drawn_shape(OpContext& op) {
  if (!op.has("shape")) return op.input(0).shape();
  const std::vector<int64_t> sizes = op.integers("shape");
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }))
    op.reject("its shape has a negative size");
  return {sizes.begin(), sizes.end()};
}

Value random_uniform(OpContext& op) {
  const double low = op.real("low", 0);
  return uniform(op, drawn_shape(op), op.output_type()) * (op.real("high", 1) - low) + low;
}

// By Box and Muller's transform.
Value random_normal(OpContext& op) {
  const DType type = compute_type(op.output_type());
  const Value radius = sqrt(log(1 - uniform(op, drawn_shape(op), type)) * -2);
  const Value angle = uniform(op, drawn_shape(op), type, 1) * (2 * std::numbers::pi);
  return radius * cos(angle) * op.real("scale", 1) + op.real("mean", 0);
}

Value bernoulli(OpContext& op) {
  return uniform(op, drawn_shape(op), op.wide(0).type()) < op.wide(0);
}

Value multinomial(OpContext& op) {
  const Value bounds = scan(Reducer::Sum, softmax(op.input(0, 2), {1}), 1);
  if (bounds.size(1) == 0) op.reject("{}, has no classes", op.describe(0));
  const Value total = slice(bounds, 1, bounds.size(1) - 1, 1);
  return search_sorted(
      bounds, uniform(op, {bounds.size(0), op.positive("sample_size", 1)}, bounds.type()) * total);
}

Data dropout(OpContext& op) {
  const Value x = op.input(0);
  if (!op.has_input(2) || op.dim(2) == 0) return {x, full(op.builder(), DType::Bool, x.shape(), 1)};
  const DType type = op.wide(0).type();
  const Value ratio = op.has_input(1) ? cast(op.scalar(1), type) : op.builder().real(type, 0.5);
  const Value is_kept = uniform(op, x.shape(), type) >= ratio;
  return {where(is_kept, op.wide(0) / (1 - ratio), 0), is_kept};
}

}  // namespace

Value scramble(Value x) {
  x = (x ^ (x >> 30)) * uint64_t{0xBF58476D1CE4E5B9};
  x = (x ^ (x >> 27)) * uint64_t{0x94D049BB133111EB};
  return x ^ (x >> 31);
}

Value random_bits(Value start, Value positions) {
  return scramble(cast(positions, DType::UInt64) * kIncrement + start);
}

Table random_operators() {
  constexpr bool kRandom = true;
  return {
      {"RandomUniform",
       1,
       "-> T=@dtype|float32",
       {kFloats},
       "dtype:int high:float low:float seed:float shape:ints!",
       random_uniform,
       kRandom},
      {"RandomUniformLike",
       1,
       "T -> U=@dtype|T",
       {kAllTypes, kFloats},
       "dtype:int high:float low:float seed:float",
       random_uniform,
       kRandom},
      {"RandomNormal",
       1,
       "-> T=@dtype|float32",
       {kFloats},
       "dtype:int mean:float scale:float seed:float shape:ints!",
       random_normal,
       kRandom},
      {"RandomNormalLike",
       1,
       "T -> U=@dtype|T",
       {kAllTypes, kFloats},
       "dtype:int mean:float scale:float seed:float",
       random_normal,
       kRandom},
      {"Bernoulli",
       15,
       "T -> U=@dtype|T",
       {kFloats, kComputable},
       "dtype:int seed:float",
       bernoulli,
       kRandom},
      {"Multinomial",
       7,
       "T -> U=@dtype|int32",
       {kFloats, DType::Int32 | DType::Int64},
       "dtype:int sample_size:int seed:float",
       multinomial,
       kRandom},
      {"Dropout", 6, "T -> T, T?", {kFloats}, "is_test:int ratio:float", dropout},
      {"Dropout", 10, "T -> T, bool?", {kFloats}, "ratio:float", dropout},
      {"Dropout", 12, "T, U?, bool? -> T, bool?", {kFloats, kFloats}, "seed:int", dropout, kRandom},
  };
}

}  // namespace onnxfuse::ops
