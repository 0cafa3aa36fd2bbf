#include "ops/normalization.h"

#include "ops/operator.h"

namespace onnxfuse::ops {

Value inverse_rms(Value x, AxisSet axes, double epsilon) {
  return 1 / sqrt(mean(widen(x) * widen(x), axes) + epsilon);
}

Standardized standardize(Value x, AxisSet axes, double epsilon) {
  const Value centre = mean(x, axes);
  const Value centred = widen(x) - centre;
  const Value scale = inverse_rms(centred, axes, epsilon);
  return {centred * scale, centre, scale};
}

namespace {

// The greatest of `shifted` is 0, and its exponential is left out of the sum.
Value log_of_exponentials(Value shifted, Value exponentials, AxisSet axes) {
  const Value is_top = equal(shifted, 0);
  return log1p(sum(where(is_top, 0, exponentials), axes) +
               (sum(where(is_top, full_like(shifted, 1), 0), axes) - 1));
}

}  // namespace

Value log_softmax(Value x, AxisSet axes) {
  const Value shifted = widen(x) - widen(reduce(Reducer::Max, x, axes));
  return shifted - log_of_exponentials(shifted, exp(shifted), axes);
}

Value careful_log(Value x) {
  const auto* total = x.node().as<ir::Reduce>();
  if (total == nullptr || total->reducer != Reducer::Sum || !x.operand(0).node().is(Op::Exp) ||
      is_half(x.type()))
    return log(x);
  const Value shifted = x.operand(0).operand(0);
  if (!shifted.node().is(Op::Sub)) return log(x);
  const Value top = reduce(Reducer::Max, shifted.operand(0), total->axes);
  const bool is_shifted_by_top =
      &broadcast_to(top, shifted.shape()).node() == &shifted.operand(1).node();
  return is_shifted_by_top ? log_of_exponentials(shifted, x.operand(0), total->axes) : log(x);
}

namespace {

double epsilon(OpContext& op) { return op.real("epsilon", 1e-5F); }

AxisSet trailing_axes(OpContext& op) {
  return integers(op.axis(op.integer("axis", -1)), op.input(0).rank());
}

// Input `index`, one value for each of `x`'s channels, ready to combine with `x`.
Value per_channel(OpContext& op, int index, Value x) {
  return along_axis(promote(op.input_shaped(index, {x.size(1)}), x.type()), 1, x.rank());
}

// Before opset 13 the input was flattened to a matrix at the axis.
std::vector<int> softmax_axes(OpContext& op) {
  if (op.opset() >= 13) return {op.axis(op.integer("axis", -1))};
  return integers(op.axis(op.integer("axis", 1)), op.input(0).rank());
}

Value lower_softmax(OpContext& op) { return softmax(op.input(0), softmax_axes(op)); }
Value lower_log_softmax(OpContext& op) { return log_softmax(op.input(0), softmax_axes(op)); }

Value hardmax(OpContext& op) {
  const std::vector<int> axes = softmax_axes(op);
  const Value x = merge_axes(op.input(0), axes.front(), axes.back() + 1);
  const Value position = coordinate(op.builder(), x.shape(), axes[0]);
  const Value is_best = equal(position, reduce(Reducer::ArgMax, x, {axes[0]}));
  return reshape(cast(is_best, x.type()), op.input(0).shape());
}

Data layer_normalization(OpContext& op) {
  const auto [unit, centre, scale] = standardize(op.input(0), trailing_axes(op), epsilon(op));
  const Value gain = broadcast_to(op.wide(1), unit.shape());
  if (!op.has_input(2)) return {unit * gain, centre, scale};
  return {mul_add(unit, gain, broadcast_to(op.wide(2), unit.shape())), centre, scale};
}

Data rms_normalization(OpContext& op) {
  const Value scale = inverse_rms(op.input(0), trailing_axes(op), epsilon(op));
  const Value gain = broadcast_to(op.wide(1), op.input(0).shape());
  return {promote(op.wide(0) * scale, gain.type()) * gain, scale};
}

Value instance_normalization(OpContext& op) {
  const Value x = op.input_of_rank_at_least(0, 2);
  const Value unit = standardize(x, integers(2, x.rank()), epsilon(op)).value;
  return mul_add(unit, per_channel(op, 1, unit), per_channel(op, 2, unit));
}

Value group_normalization(OpContext& op) {
  const Value x = op.input_of_rank_at_least(0, 2);
  const Dim groups = op.positive("num_groups");
  if (x.size(1) % groups != 0) {
    op.reject("the channels of {}, do not divide into {} groups", op.describe(0), groups.text());
  }
  const Value grouped = split_axis(x, 1, {groups, x.size(1) / groups});
  Value unit = standardize(grouped, integers(2, grouped.rank()), epsilon(op)).value;
  // Before opset 21 there was a scale for each group, not for each channel.
  if (op.opset() >= 21) unit = reshape(unit, x.shape());
  return reshape(mul_add(unit, per_channel(op, 1, unit), per_channel(op, 2, unit)), x.shape());
}

Data batch_normalization(OpContext& op) {
  const Value input = widen(op.input_of_rank_at_least(0, 1));
  Value x = input.rank() == 1 ? unsqueeze(input, {1}) : input;
  if (!op.flag("spatial", true)) x = merge_axes(x, 1, x.rank());
  const auto parameter = [&](int index) {
    if (op.flag("spatial", true)) return per_channel(op, index, x);
    return reshape(promote(op.input(index), x.type()), {1, x.size(1)});
  };
  const auto normalize = [&](Value centre, Value variance) {
    const Value gain = parameter(1) / sqrt(variance + epsilon(op));
    return reshape(mul_add(x - centre, gain, parameter(2)), input.shape());
  };
  if (!op.flag("training_mode")) {
    if (op.wants(1) || op.wants(2)) op.reject("it has statistics only with training_mode=1");
    return {normalize(parameter(3), parameter(4))};
  }

  const std::vector<int> axes = concatenated({0}, integers(2, x.rank()));
  const Value centre = mean(x, axes);
  const Value variance = mean((x - centre) * (x - centre), axes);
  const double momentum = op.real("momentum", 0.9F);
  const auto running = [&](int index, Value current) {
    return squeeze(parameter(index) * momentum + current * (1 - momentum), axes);
  };
  return {normalize(centre, variance), running(3, centre), running(4, variance)};
}

Value mean_variance_normalization(OpContext& op) {
  const std::vector<int> given = op.axes(op.integers("axes", {0, 2, 3}));
  const AxisSet axes = given.empty() ? integers(0, op.input(0).rank()) : given;
  const Value centred = op.wide(0) - mean(op.input(0), axes);
  return centred / (sqrt(mean(centred * centred, axes)) + op.real("epsilon", 1e-9F));
}

Value lp_normalization(OpContext& op) {
  const Value x = op.wide(0);
  const AxisSet axis{op.axis(op.integer("axis", -1))};
  const int64_t p = op.integer("p", 2);
  if (p != 1 && p != 2) op.reject(R"(attribute "p" is {}; use 1 or 2)", p);
  const Value norm = p == 1 ? sum(abs(x), axis) : sqrt(sum(x * x, axis));
  return where(equal(norm, 0), 0, x / norm);
}

Value local_response_normalization(OpContext& op) {
  const Value x = widen(op.input_of_rank_at_least(0, 2));
  const int64_t size = op.positive("size");
  // However long the window is, no two channels are further apart than this.
  const Dim farthest = max(x.size(1) - 1, 0);
  const Dim before = min((size - 1) / 2, farthest);
  const Dim after = min(size / 2, farthest);
  const Value squares = pad_axis(x * x, 1, before, after);
  const Value energy =
      squeeze(sum(windows(squares, 1, x.size(1), 1, before + 1 + after, 1), {2}), {2});
  const double weight = op.real("alpha", 1e-4F) / static_cast<double>(size);
  return x / pow(mul_add(energy, weight, op.real("bias", 1)), op.real("beta", 0.75F));
}

}  // namespace

Table normalization_operators() {
  constexpr std::string_view kLayer = "axis:int epsilon:float stash_type:int";
  return {
      {"Softmax", 1, "T -> T", {kFloats}, "axis:int", lower_softmax},
      {"LogSoftmax", 1, "T -> T", {kFloats}, "axis:int", lower_log_softmax},
      {"Hardmax", 1, "T -> T", {kFloats}, "axis:int", hardmax},
      // ONNX Runtime's optimisers write this operator at opsets that do not have it yet.
      {"LayerNormalization",
       1,
       "T, T, T? -> T, U=@stash_type|float32?, U=@stash_type|float32?",
       {kFloats, kFloats},
       kLayer,
       layer_normalization},
      {"RMSNormalization", 23, "T, U -> U", {kFloats, kFloats}, kLayer, rms_normalization},
      // ONNX Runtime's own name for that, which it keeps in the standard's domain.
      {"SimplifiedLayerNormalization",
       1,
       "T, U -> U, float32?",
       {kFloats, kFloats},
       kLayer,
       rms_normalization},
      {"InstanceNormalization",
       6,
       "T, T, T -> T",
       {kFloats},
       "epsilon:float",
       instance_normalization},
      {"GroupNormalization",
       18,
       "T, T, T -> T",
       {kFloats},
       "epsilon:float num_groups:int! stash_type:int",
       group_normalization},
      {"BatchNormalization",
       6,
       "T, U, U, V, V -> T, V?, V?",
       {kFloats, kFloats, kFloats},
       "epsilon:float momentum:float is_test:int spatial:int training_mode:int",
       batch_normalization},
      {"MeanVarianceNormalization",
       9,
       "T -> T",
       {kFloats},
       "axes:ints epsilon:float",
       mean_variance_normalization},
      {"LpNormalization", 1, "T -> T", {kFloats}, "axis:int p:int", lp_normalization},
      {"LRN",
       1,
       "T -> T",
       {kFloats},
       "alpha:float beta:float bias:float size:int!",
       local_response_normalization},
  };
}

}  // namespace onnxfuse::ops
