#include <map>
#include <numbers>

#include "ops/activation.h"
#include "ops/pointwise.h"

namespace onnxfuse::ops {

Value exact_gelu(Value x, DType type) {
  return x * mul_add(map_for(type, Op::Erf, x * (1 / std::numbers::sqrt2)), 0.5, 0.5);
}

ActivationKind activation_named(const OpContext& op, std::string name) {
  static const std::map<std::string, ActivationKind> kinds{
      {"relu", {{}, {}, [](Value x, double, double) { return max(x, 0); }}},
      {"tanh", {{}, {}, [](Value x, double, double) { return tanh(x); }}},
      {"sigmoid", {{}, {}, [](Value x, double, double) { return sigmoid(x); }}},
      {"softplus", {{}, {}, [](Value x, double, double) { return softplus(x); }}},
      {"softsign", {{}, {}, [](Value x, double, double) { return x / (abs(x) + 1); }}},
      {"hardswish",
       {{}, {}, [](Value x, double, double) { return x * clamp(mul_add(x, 1.0 / 6, 0.5), 0, 1); }}},
      {"leakyrelu", {0.01, {}, [](Value x, double a, double) { return where(x < 0, x * a, x); }}},
      {"thresholdedrelu", {1, {}, [](Value x, double a, double) { return where(x > a, x, 0); }}},
      {"elu", {1, {}, [](Value x, double a, double) { return where(x < 0, expm1(x) * a, x); }}},
      {"selu",
       {1.67326319F, 1.05070102F,
        [](Value x, double a, double b) { return where(x > 0, x, expm1(x) * a) * b; }}},
      {"affine", {1, 0, [](Value x, double a, double b) { return x * a + b; }}},
      {"scaledtanh", {1, 1, [](Value x, double a, double b) { return tanh(x * b) * a; }}},
      {"parametricsoftplus",
       {1, 1, [](Value x, double a, double b) { return softplus(x * b) * a; }}},
      {"clip", {-HUGE_VAL, HUGE_VAL, [](Value x, double a, double b) { return clamp(x, a, b); }}},
      {"hardsigmoid",
       {0.2, 0.5, [](Value x, double a, double b) { return clamp(x * a + b, 0, 1); }}},
  };
  for (char& letter : name) letter = static_cast<char>(letter | 0x20);
  const auto found = kinds.find(name);
  if (found == kinds.end()) op.reject("activation {} is unknown", quote(name));
  return found->second;
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
Value tanh_gelu(Value x, DType type) {
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * map_for(type, Op::Sigmoid, x * mul_add(x * x, kScale * 0.044715, kScale));
}

namespace {

Value relu(OpContext& op) { return max(op.input(0), 0); }

Value gelu(OpContext& op) {
  const auto form = op.text("approximate", "none") == "tanh" ? tanh_gelu : exact_gelu;
  return form(op.wide(0), op.input(0).type());
}

Value leaky_relu(OpContext& op) {
  const Value x = op.wide(0);
  return where(x < 0, x * op.real("alpha", 0.01F), x);
}

Value parametric_relu(OpContext& op) {
  const Value x = op.input(0);
  Value slope = op.input(1);
  // Before opset 7 a vector of slopes ran along the channels.
  if (op.opset() < 7 && slope.rank() == 1 && x.rank() > 1) slope = along_axis(slope, 1, x.rank());
  return where(x < 0, x * broadcast_to(slope, x.shape()), x);
}

Value thresholded_relu(OpContext& op) {
  const Value x = op.wide(0);
  return where(x > op.real("alpha", 1), x, 0);
}

Value elu(OpContext& op) {
  const Value x = op.wide(0);
  return where(x < 0, expm1(x) * op.real("alpha", 1), x);
}

Value selu(OpContext& op) {
  const Value x = op.wide(0);
  return where(x > 0, x, expm1(x) * op.real("alpha", 1.67326319F)) * op.real("gamma", 1.05070102F);
}

Value celu(OpContext& op) {
  const Value x = op.wide(0);
  const double alpha = op.real("alpha", 1);
  return max(x, 0) + min(expm1(x / alpha) * alpha, 0);
}

Value hard_sigmoid(OpContext& op) {
  return clamp(mul_add(op.wide(0), op.real("alpha", 0.2F), op.real("beta", 0.5F)), 0, 1);
}

Value hard_swish(OpContext& op) {
  return op.wide(0) * clamp(mul_add(op.wide(0), 1.0 / 6, 0.5), 0, 1);
}
Value swish(OpContext& op) {
  return op.wide(0) * map_for(op.input(0).type(), Op::Sigmoid, op.wide(0) * op.real("alpha", 1));
}
template <Value (*kGate)(OpContext&)>
Value gated(OpContext& op) {
  return kGate(op) * widen(op.input_shaped(1, op.input(0).shape()));
}

Value mish(OpContext& op) { return op.wide(0) * tanh(softplus(op.wide(0))); }
Value softsign(OpContext& op) { return op.wide(0) / (abs(op.wide(0)) + 1); }

Value shrink(OpContext& op) {
  const DType type = op.input(0).type();
  const Value x = is_float(type) ? op.wide(0) : cast(op.input(0), DType::Float64);
  const double bias = op.real("bias", 0);
  const double threshold = op.real("lambd", 0.5F);
  return promote(where(x < -threshold, x + bias, where(x > threshold, x - bias, 0)), type);
}

}  // namespace

Table activation_operators() {
  return {
      {"Relu", 6, "T -> T", {kFloats | kSigned}, "", relu},
      {"Sigmoid", 6, "T -> T", {kFloats}, "", unary<Op::Sigmoid>},
      {"Softplus", 1, "T -> T", {kFloats}, "", unary<Op::Softplus>},
      {"Gelu", 20, "T -> T", {kFloats}, "approximate:none|tanh", gelu},
      {"LeakyRelu", 6, "T -> T", {kFloats}, "alpha:float", leaky_relu},
      {"PRelu", 6, "T, T -> T", {kNumbers}, "", parametric_relu},
      {"ThresholdedRelu", 10, "T -> T", {kFloats}, "alpha:float", thresholded_relu},
      {"Elu", 6, "T -> T", {kFloats}, "alpha:float", elu},
      {"Selu", 6, "T -> T", {kFloats}, "alpha:float gamma:float", selu},
      {"Celu", 12, "T -> T", {kFloats}, "alpha:float", celu},
      {"HardSigmoid", 6, "T -> T", {kFloats}, "alpha:float beta:float", hard_sigmoid},
      {"HardSwish", 14, "T -> T", {kFloats}, "", hard_swish},
      {"Swish", 24, "T -> T", {kFloats}, "alpha:float", swish},
      {"SwiGLU", 28, "T, T -> T", {kFloats}, "alpha:float", gated<swish>},
      {"GeGLU", 29, "T, T -> T", {kFloats}, "approximate:none|tanh", gated<gelu>},
      {"Mish", 18, "T -> T", {kFloats}, "", mish},
      {"Softsign", 1, "T -> T", {kFloats}, "", softsign},
      {"Shrink", 9, "T -> T", {kNumbers}, "bias:float lambd:float", shrink},
  };
}

}  // namespace onnxfuse::ops
