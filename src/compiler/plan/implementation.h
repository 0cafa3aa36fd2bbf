#pragma once

#include <functional>

#include "compiler/plan/epilogue_layout.h"
#include "ir/builder.h"

namespace onnxfuse::compiler {

/// One way to run a product, a convolution or an attention: what the compiler sees of a row of a
/// back end's table.
struct Implementation {
  enum class Kind : uint8_t { Product, GroupedProduct, Convolution, Attention };

  std::string_view name;
  Kind kind;
  std::string_view summary;
  bool is_available = true;  // Whether the processor has the instructions that it needs.

  /// Whether it can compute `call`, whose primitive is of its kind.
  std::function<bool(ir::Value call)> accepts = [](ir::Value) { return true; };

  /// Whether it is faster, for a call that it accepts, than the rows below it.
  std::function<bool(ir::Value call)> is_preferred = [](ir::Value) { return true; };

  /// The call on operands of the types and layouts that the kernel wants. A row that has no kernel
  /// of its own gives the same value in other primitives.
  std::function<ir::Value(ir::Value call)> lower = std::identity{};

  /// Whether it reads an operand as it lies. If not, it is given a dense copy.
  std::function<bool(int operand, const Region&)> reads_in_place = [](int, const Region& region) {
    return region.is_dense();
  };

  std::function<bool(const Call&, const Kernel&)> takes_epilogue = is_plain_matrix;

  /// If present: whether it can run this other call, to make its first input as it goes.
  std::function<bool(const Call&, const Call& producer)> takes_producer;

  /// Whether its epilogues may have instructions that `stores_extreme`.
  bool finds_extremes = false;

  /// Whether `merge_layers` pays. It does not where epilogues are free and the weights stay on the
  /// host, for merged weights would there be a second copy.
  bool wants_merged_layers = false;

  /// Whether it multiplies bytes as they are, and so faster than the floats that they stand for.
  bool multiplies_bytes = false;

  /// If not, it is never asked about a product of float8.
  bool multiplies_float8 = false;

  /// If present: one call with the columns of several that it has lowered, in their order. They are
  /// alike but for their weights.
  std::function<ir::Value(const ir::Values& calls)> join;
};

/// Nothing for a primitive that no table lists.
std::optional<Implementation::Kind> kind_of(const ir::Primitive& primitive);

std::string_view name_of(Implementation::Kind kind);

/// The name of the row that was chosen for a primitive. Empty if none was.
std::string_view implementation_of(const ir::Primitive& primitive);

ir::Primitive with_implementation(ir::Primitive primitive, std::string_view name);

}  // namespace onnxfuse::compiler
