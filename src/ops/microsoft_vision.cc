// What ONNX Runtime's optimisers write for convolutional and diffusion models.
#include "ops/activation.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/operator.h"
#include "ops/pooling.h"
#include "ops/window.h"

namespace onnxfuse::ops {
namespace {

Value fused_conv(OpContext& op) {
  Value x = widen(convolution(op));
  if (op.has_input(3)) x = x + widen(op.input_shaped(3, x.shape()));
  if (op.text("activation", "").empty()) return x;
  const ActivationKind kind = activation_named(op, op.text("activation", ""));
  const auto* given = op.node().attribute<std::vector<float>>("activation_params");
  const auto parameter = [&](size_t index, std::optional<double> fallback) {
    return given != nullptr && index < given->size() ? (*given)[index] : fallback.value_or(0);
  };
  return kind.apply(x, parameter(0, kind.alpha), parameter(1, kind.beta));
}

Value fused_gemm(OpContext& op) {
  const Value x = widen(gemm(op));
  if (op.text("activation", "").empty()) return x;
  const ActivationKind kind = activation_named(op, op.text("activation", ""));
  const auto parameter = [&](std::string_view name, std::optional<double> fallback) {
    return op.real(name, static_cast<float>(fallback.value_or(0)));
  };
  return kind.apply(
      x, parameter("activation_alpha", kind.alpha),
      parameter(op.has("activation_gamma") ? "activation_gamma" : "activation_beta", kind.beta));
}

Value nhwc_conv(OpContext& op) {
  const auto plainly = [&](int index) {
    return channels_first(op.input_of_rank_at_least(index, 3));
  };
  OpContext plain =
      op.with_inputs({plainly(0), plainly(1), op.has_input(2) ? op.datum(2) : Datum()});
  return channels_last(convolution(plain));
}

Value nhwc_max_pool(OpContext& op) {
  OpContext plain = op.with_inputs({channels_first(op.input_of_rank_at_least(0, 3))});
  return channels_last(std::get<Value>(max_pool(plain)[0]));
}

Value for_each_channel(OpContext& op, int index, Value image) {
  return along_axis(widen(op.input_shaped(index, {image.size(1)})), 1, image.rank());
}

Data skip_group_norm(OpContext& op) {
  const bool is_last = op.flag("channels_last", true);
  const auto inward = [&](Value image) { return widen(is_last ? channels_first(image) : image); };
  const auto outward = [&](Value image) { return is_last ? channels_last(image) : image; };
  Value x = inward(op.input_of_rank_at_least(0, 3));
  if (op.has_input(3)) {
    const Value skip = op.input_of_rank_at_least(3, 2);
    x = x + broadcast_to(
                skip.rank() == 2 ? unsqueeze(widen(skip), integers(2, x.rank())) : inward(skip),
                x.shape());
  }
  if (op.has_input(4)) x = x + for_each_channel(op, 4, x);
  const Dim groups = op.positive("groups");
  if (x.size(1) % groups != 0)
    op.reject("the channels of {}, do not divide into {} groups", op.describe(0), groups.text());
  const Value grouped = split_axis(x, 1, {groups, x.size(1) / groups});
  const Value unit =
      standardize(grouped, integers(2, grouped.rank()), op.real("epsilon", 1e-5F)).value;
  const auto by_group = [&](int index) {
    return split_axis(for_each_channel(op, index, x), 1, {groups, grouped.size(2)});
  };
  const Value y = mul_add(unit, by_group(1), by_group(2));
  return {outward(merge_axes(op.flag("activation") ? silu(y) : y, 1, 3)), outward(x)};
}

}  // namespace

Table microsoft_vision_operators() {
  constexpr std::string_view kGroupNorm =
      "activation:0|1! channels_last:int epsilon:float groups:int!";
  constexpr TypeSet kReals = kHalves | DType::Float32;
  return {
      {"com.microsoft.FusedConv",
       1,
       "T, T, T?, T? -> T",
       {kFloats},
       "activation:Relu|Tanh|Sigmoid|LeakyRelu|Clip|HardSigmoid|HardSwish activation_params:floats "
       "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID dilations:ints group:int kernel_shape:ints "
       "pads:ints strides:ints",
       fused_conv},
      {"com.microsoft.FusedGemm",
       1,
       "T, T, T? -> T",
       {kFloats},
       "activation:Elu|HardSigmoid|LeakyRelu|ParametricSoftplus|Relu|ScaledTanh|Selu|Sigmoid|"
       "Softplus|Softsign|Tanh|ThresholdedRelu activation_alpha:float activation_beta:float "
       "activation_gamma:float alpha:float beta:float transA:int transB:int",
       fused_gemm},
      {"com.microsoft.NhwcConv", 1, "T, T, T? -> T", {kFloats}, kConvolutionAttributes, nhwc_conv},
      {"com.microsoft.NhwcMaxPool",
       1,
       "T -> T",
       {kBytes},
       "auto_pad:NOTSET|SAME_UPPER|SAME_LOWER|VALID ceil_mode:int dilations:ints "
       "kernel_shape:ints! pads:ints strides:ints",
       nhwc_max_pool},
      {"com.microsoft.GroupNorm", 1, "T, U, U -> T", {kReals, kReals}, kGroupNorm, skip_group_norm},
      {"com.microsoft.SkipGroupNorm",
       1,
       "T, U, U, T, T? -> T, T?",
       {kReals, kReals},
       kGroupNorm,
       skip_group_norm},
  };
}

}  // namespace onnxfuse::ops
