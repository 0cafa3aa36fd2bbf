#include "compiler/passes.h"
#include "compiler/regions.h"
#include "core/util.h"
#include "ir/convolution.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::compiler {
namespace {

using ir::Dim;
using ir::Dims;
using ir::Node;
using ir::Value;
using ir::Values;

// With fewer channels than this, the taps of a window are too short to be taken one by one.
constexpr int64_t kFewChannels = 16;

// Tensor cores take their operands in words of this size.
constexpr int64_t kChannelBytes = 16;

// A product with fewer columns takes about as long as the launch of a copy.
constexpr int64_t kManyColumns = 1024;

// Rows of a result that are not whole words keep the library off its fast kernels, which costs
// several times more than to pad the weights and copy the result.
std::optional<Value> with_whole_words(const Node& node, Value rows, Value matrix) {
  const std::optional<int64_t> columns = matrix.size(-1).known();
  if (node.rank() != 2 || !is_half(node.type) || !matrix.node().is_constant || !columns ||
      *columns % (kChannelBytes / 2) == 0 || *columns < kManyColumns) {
    return std::nullopt;
  }
  const int64_t added = round_up(*columns, kChannelBytes / 2) - *columns;
  const Value padded = compact(pad_axis(transpose(matrix, {1, 0}), 0, 0, added));
  return slice(matmul(rows, transpose(padded, {1, 0})), 1, 0, *columns);
}

// One row times a matrix only streams the matrix, which a fused reduction does best.
std::optional<Value> shape_matmul(const Target& target, const Node& node, Value rows,
                                  Value matrix) {
  // Our own GEMM streams as well, but only from weights that are stored as it multiplies them.
  const bool is_suited =
      !target.has_own_gemm ||
      (is_float(matrix.type()) && !base_of(matrix.node()).is<ir::Constant, ir::Literal>());
  if (node.rank() != 2 || !matrix.node().is_constant || !is_suited || rows.size(0) != 1) {
    return target.has_own_gemm ? std::nullopt : with_whole_words(node, rows, matrix);
  }
  const Value terms =
      unsqueeze(widen(rows), {1}) * unsqueeze(widen(transpose(matrix, {1, 0})), {0});
  return promote(squeeze(sum(terms, {2}), {2}), node.type);
}

class ConvolutionShaper {
 public:
  ConvolutionShaper(const Node& node, const Values& operands)
      : node_(node), conv_(*node.as<ir::Conv>()), image_(operands[0]), filters_(operands[1]) {}

  Value for_own_gemm() && {
    if (is_depthwise(filters_.shape(), conv_) && node_.type != DType::Float64) {
      const int last = filters_.rank() - 1;
      filters_ = move_axis(compact(widen(move_axis(filters_, 0, last))), last, 0);
    } else if (conv_.groups == 1 && filters_.size(-1).estimate() < kFewChannels) {
      pad_in_memory(length(conv_.before) - 1);
    }
    return convolution();
  }

  Value for_library() && {
    if (is_depthwise(filters_.shape(), conv_) || conv_.before.size() > 3) {
      return convolve_by_windows(image_, filters_, conv_, node_.shape);
    }
    for (int axis = 0; axis < length(conv_.before); ++axis) {
      const Dim before = conv_.before[axis];
      const Dim even_size =
          (image_.size(axis + 1) + 2 * before - reach(axis)) / conv_.strides[axis] + 1;
      if (before < 0 || even_size != node_.shape[axis + 1]) pad_in_memory(axis);
    }
    if (const auto channels = filters_.size(-1).known();
        channels && conv_.groups == 1 && is_half(node_.type)) {
      const int64_t added = round_up(*channels, kChannelBytes / 2) - *channels;
      image_ = pad_axis(image_, image_.rank() - 1, 0, added);
      filters_ = pad_axis(filters_, image_.rank() - 1, 0, added);
    }
    return convolution();
  }

 private:
  Dim reach(int axis) const { return (filters_.size(axis + 1) - 1) * conv_.dilations[axis] + 1; }

  void pad_in_memory(int axis) {
    const Dim before = std::exchange(conv_.before[axis], 0);
    const Dim needed = (node_.shape[axis + 1] - 1) * conv_.strides[axis] + reach(axis);
    image_ = pad_axis(image_, axis + 1, before, max(needed - before - image_.size(axis + 1), 0));
  }

  Value convolution() const {
    return image_.builder().add(conv_, node_.type, node_.shape, {image_, filters_});
  }

  const Node& node_;
  ir::Conv conv_;
  Value image_;
  Value filters_;
};

}  // namespace

ir::Program shape_products(const ir::Program& program, const Target& target) {
  return rewrite(
      program, [&](ir::Builder&, const Node& node, const Values& operands) -> std::optional<Value> {
        if (node.is<ir::MatMul>()) return shape_matmul(target, node, operands[0], operands[1]);
        if (!node.is<ir::Conv>()) return std::nullopt;
        ConvolutionShaper shaper(node, operands);
        return target.has_own_gemm ? std::move(shaper).for_own_gemm()
                                   : std::move(shaper).for_library();
      });
}

}  // namespace onnxfuse::compiler
