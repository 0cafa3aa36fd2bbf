#include "backend/decompositions.h"

#include "ir/convolution.h"
#include "ir/exact_product.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend {

using ir::Value;

bool streams_weights(Value matmul) {
  return matmul.operand(1).node().is_constant && matmul.size(0) == 1;
}

TableRow reduction_row(Preference is_preferred) {
  const auto lower = [](Value call) {
    const Value terms = unsqueeze(widen(call.operand(0)), {1}) *
                        unsqueeze(widen(transpose(call.operand(1), {1, 0})), {0});
    return promote(squeeze(sum(terms, {2}), {2}), call.type());
  };
  return {{.name = "reduction",
           .kind = Implementation::Kind::Product,
           .summary = "a fused reduction, for one row times weights",
           .accepts = [](Value call) { return call.rank() == 2 && is_float(call.type()); },
           .is_preferred = std::move(is_preferred),
           .lower = lower}};
}

TableRow window_reduction_row(Preference is_preferred) {
  const auto lower = [](Value call) {
    return convolve_by_windows(call.operand(0), call.operand(1), *call.node().as<ir::Conv>(),
                               call.shape());
  };
  return {{.name = "window_reduction",
           .kind = Implementation::Kind::Convolution,
           .summary = "a fused reduction over sliding windows",
           .accepts = [](Value call) { return is_float(call.type()); },
           .is_preferred = std::move(is_preferred),
           .lower = lower}};
}

TableRow bytes_as_floats_row() {
  const auto lower = [](Value call) {
    const int last = call.rank() - 1;
    const auto part = [&](DType type, ir::Dim start, ir::Dim count) {
      return matmul(slice(cast(call.operand(0), type), last, start, count),
                    slice(cast(call.operand(1), type), last - 1, start, count));
    };
    return ir::exact_product(call.operand(0).size(last), 1, part);
  };
  return {{.name = "bytes_as_floats",
           .kind = Implementation::Kind::Product,
           .summary = "bytes, as a sum of float products that are short enough to be exact",
           .accepts = [](Value call) { return !is_float(call.type()); },
           .lower = lower}};
}

TableRow byte_images_as_floats_row() {
  const auto lower = [](Value call) {
    ir::Conv conv = *call.node().as<ir::Conv>();
    conv.is_exact = true;
    conv.implementation = {};
    const Value filters = call.operand(1);
    const int last = call.rank() - 1;
    // Floats are padded with zeros, so the padding is taken off every pixel and added at the end.
    const auto part = [&](DType type, ir::Dim start, ir::Dim count) {
      const Value grouped = split_axis(cast(call.operand(0), type) - cast(call.operand(2), type),
                                       last, {conv.groups, filters.size(last)});
      return convolve(merge_axes(slice(grouped, last + 1, start, count), last, last + 2),
                      slice(cast(filters, type), last, start, count), conv,
                      ir::sizes_of(call.shape(), 1, last));
    };
    const std::vector<int> depth = integers(1, last + 1);
    return ir::exact_product(filters.size(last), product(ir::sizes_of(filters.shape(), 1, last)),
                             part) +
           cast(call.operand(2), DType::Int32) *
               squeeze(sum(cast(filters, DType::Int32), depth), depth);
  };
  return {{.name = "byte_images_as_floats",
           .kind = Implementation::Kind::Convolution,
           .summary = "bytes, as a sum of float convolutions that are short enough to be exact",
           .accepts = [](Value call) { return !is_float(call.type()); },
           .lower = lower}};
}

}  // namespace onnxfuse::backend
