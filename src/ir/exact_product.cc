#include "ir/exact_product.h"

#include "ir/math.h"

namespace onnxfuse::ir {

Value exact_product(Dim depth, Dim taps, const PartialProduct& multiply) {
  constexpr int64_t kMostTerms = 256;
  constexpr int64_t kMostPieces = 32;
  const int64_t piece = kMostTerms / std::max<int64_t>(taps.estimate(), 1);
  const auto whole = [](Value x) {
    return cast(x.type() == DType::Float64 ? cast(x, DType::Int64) : x, DType::Int32);
  };
  if (!depth.known() || depth > piece * kMostPieces)
    return whole(multiply(DType::Float64, 0, depth));
  Value total = whole(multiply(DType::Float32, 0, min(depth, piece)));
  for (Dim start = piece; start < depth; start += piece) {
    total = total + whole(multiply(DType::Float32, start, min(depth - start, piece)));
  }
  return total;
}

}  // namespace onnxfuse::ir
