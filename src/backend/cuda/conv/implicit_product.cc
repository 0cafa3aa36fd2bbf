// The rows that run a convolution as a product of its windows and its filters.
#include "backend/cuda/conv/rows.h"
#include "backend/cuda/gemm/bound_product.h"
#include "core/util.h"
#include "ir/convolution.h"
#include "ir/views.h"

namespace onnxfuse::backend::cuda {
namespace {

// The taps along the last axis as more channels, which for a photograph's three fill their words.
ir::Value with_taps_as_channels(ir::Value call) {
  ir::Conv conv = *call.node().as<ir::Conv>();
  const int axis = call.rank() - 2;
  ir::Values operands = padded_in_memory(call, axis - 1).operands();
  const ir::Value taps = windows(operands[0], axis, call.size(axis), conv.strides.back(),
                                 operands[1].size(axis), conv.dilations.back());
  operands[0] = merge_axes(taps, axis + 1, axis + 3);
  operands[1] = unsqueeze(merge_axes(operands[1], axis, axis + 2), {axis});
  conv.before.back() = 0;
  conv.strides.back() = conv.dilations.back() = 1;
  return call.builder().add(conv, call.type(), call.shape(), operands);
}

// Each group's channels become whole words, and so does the byte that an image is padded with.
ir::Value with_words_of_channels(ir::Value call) {
  const int last = call.rank() - 1;
  const int64_t word = kWordBytes / static_cast<int64_t>(size_of(call.operand(0).type()));
  if (call.node().as<ir::Conv>()->groups == 1 && 2 * call.operand(1).size(last) <= word)
    call = with_taps_as_channels(call);
  ir::Values operands = call.operands();
  const int64_t channels = operands[1].size(last).concrete();
  const int64_t added = round_up(channels, word) - channels;
  const ir::Value grouped =
      split_axis(operands[0], last, {call.node().as<ir::Conv>()->groups, channels});
  if (added > 0) operands[0] = merge_axes(pad_axis(grouped, last + 1, 0, added), last, last + 2);
  operands[1] = pad_axis(operands[1], last, 0, added);
  if (operands.size() > 2) {
    const std::optional<ir::Scalar> fill = uniform_value(operands[2].node());
    operands[2] = compact(broadcast_to(operands[2], {kWordBytes}));
    if (fill && known_equal(*fill, 0)) operands.pop_back();
  }
  return call.with_operands(operands);
}

}  // namespace

bool has_narrow_groups(ir::Value call) {
  constexpr int64_t kNarrowestWideGroup = 32;
  const int64_t groups = call.node().as<ir::Conv>()->groups;
  return groups > 1 && call.size(-1) < groups * kNarrowestWideGroup;
}

TableRow implicit_product_row(MainLoop loop, const Setting& setting) {
  TableRow row = own_product_row(loop, setting);
  Implementation& rules = row.rules;
  rules.name = loop == MainLoop::Wgmma ? "wgmma_convolution" : "mma_convolution";
  rules.kind = Implementation::Kind::Convolution;
  rules.summary = "the product's main loop over windows, for up to three spatial axes";
  rules.accepts = [=, &setting](ir::Value call) {
    return multiplies(loop, call, setting) && call.rank() - 2 <= kMostWindowAxes;
  };
  // A tile has the filters of one group, and only those of `mma.sync` can be narrow.
  rules.is_preferred = [=](ir::Value call) {
    return loop == MainLoop::Mma || !has_narrow_groups(call);
  };
  rules.lower = with_words_of_channels;
  return row;
}

}  // namespace onnxfuse::backend::cuda
