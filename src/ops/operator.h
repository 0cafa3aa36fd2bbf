// The operator table. Its rows drive the checks at load time, the claims under ONNX Runtime, the
// page of operators and the per-operator tests.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "model/graph.h"
#include "ops/context.h"

namespace onnxfuse::ops {

/// A function from a node to its outputs. Results in float32 are narrowed to the outputs' types.
class Lowering {
 public:
  /// For If, Loop and their kin, which the runtime turns into jumps.
  constexpr Lowering() = default;

  constexpr Lowering(ir::Value (*function)(OpContext&)) : single_(function) {}
  constexpr Lowering(Data (*function)(OpContext&)) : several_(function) {}

  bool is_control_flow() const { return single_ == nullptr && several_ == nullptr; }
  Data operator()(OpContext& op) const { return single_ ? Data{single_(op)} : several_(op); }

 private:
  ir::Value (*single_)(OpContext&) = nullptr;
  Data (*several_)(OpContext&) = nullptr;
};

struct Operator {
  /// With the domain in front, unless it is the standard's.
  std::string_view name;
  int first_opset;

  /// As in "T, index? -> T". A parameter is a type, then `?` if it is optional or `...` if it
  /// repeats. A type is one of:
  ///   T, U, V, W   the same type wherever it appears, from the matching entry of `types`
  ///   A            likewise, but any tensor or sequence
  ///   float32      that element type; `index` is int32 or int64, `any` is unchecked, and `none`
  ///                is an input that we do not support
  ///   seq(T)       a sequence
  ///   U=@to|T      in an output: the first that is given of the type numbered by attribute `to`,
  ///                and T; `#` is the type of the node's only attribute
  std::string_view signature;
  std::array<TypeSet, 4> types;

  /// As in "axis:int! mode:linear|cubic": each name with its kind or its possible values, and `!`
  /// if it is required.
  std::string_view attributes;
  Lowering lower;

  /// Whether two runs on the same inputs may differ.
  bool is_random = false;
};

using Table = std::vector<Operator>;

/// Every row, sorted by name and then by opset. A row holds until the next of the same name.
const Table& all_operators();

/// The row for a node's operator at the node's opset, if there is one.
const Operator* find_operator(const model::Node& node);

/// Why `find_operator` found nothing, and what to do.
Problem explain_missing(const model::Node& node);

OperatorInfo describe(const Operator& row);

// The families, a file for each.
Table activation_operators();
Table arithmetic_operators();
Table attention_operators();
Table block_quantization_operators();
Table cast_operators();
Table control_flow_operators();
Table convolution_operators();
Table einsum_operators();
Table expert_operators();
Table gather_operators();
Table generator_operators();
Table gguf_operators();
Table group_query_operators();
Table logic_operators();
Table loss_operators();
Table matmul_operators();
Table microsoft_operators();
Table microsoft_attention_operators();
Table microsoft_vision_operators();
Table normalization_operators();
Table ordering_operators();
Table packing_operators();
Table pooling_operators();
Table qlinear_operators();
Table quantization_operators();
Table random_operators();
Table recurrent_operators();
Table reduction_operators();
Table resize_operators();
Table scatter_operators();
Table sequence_operators();
Table shape_operators();
Table signal_operators();
Table slicing_operators();
Table state_space_operators();
Table suppression_operators();
Table warping_operators();

}  // namespace onnxfuse::ops
