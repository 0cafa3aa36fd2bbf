// The rows of our own matmuls, and the layouts that they ask for.
#include "backend/cuda/gemm/bound_product.h"
#include "backend/cuda/gemm/rows.h"
#include "compiler/plan/regions.h"
#include "core/util.h"
#include "ir/views.h"

namespace onnxfuse::backend::cuda {
namespace {

using ir::Value;

int64_t elements_in_word(DType type) { return kWordBytes / static_cast<int64_t>(size_of(type)); }

// Whether its lines along an axis are contiguous, and all start at whole words.
bool has_whole_lines(Value x, int axis) {
  const std::optional<Region> region =
      compiler::region_of(x.node(), compiler::whole_region(compiler::base_of(x.node()), 0));
  if (!region || !region->is_contiguous(axis)) return false;
  ir::Dims steps{region->offset};
  for (int other = 0; other < x.rank(); ++other) {
    if (other != axis && !known_equal(x.size(other), 1)) steps.push_back(region->strides[other]);
  }
  return std::ranges::all_of(steps, [&](ir::Dim step) {
    return known_equal(step, 0) || step.known_factor() % elements_in_word(x.type()) == 0;
  });
}

// For [batch..., lines, depth]. A copy fuses with what computes the operand, or is made just once.
Value in_whole_lines(Value x, bool may_be_transposed) {
  const int last = x.rank() - 1;
  if (has_whole_lines(x, last) ||
      (may_be_transposed && !x.node().is_constant && has_whole_lines(x, last - 1)))
    return x;
  const int64_t word = elements_in_word(x.type());
  const ir::Dim depth = x.size(last);
  const ir::Dim added =
      depth.known_factor() % word == 0 ? 0 : divide_up(depth, word) * word - depth;
  return slice(compact_but_for_broadcasts(pad_axis(x, last, 0, added), last - 1), last, 0, depth);
}

Value with_whole_lines(Value call, MainLoop loop) {
  const auto with_two_batch_axes = [](Value x) {
    return x.rank() > 4 ? merge_axes(x, 0, x.rank() - 3) : x;
  };
  const auto swapped = [](Value x) { return move_axis(x, x.rank() - 1, x.rank() - 2); };
  const bool may_be_transposed = loop == MainLoop::Wgmma && is_half(call.type());
  const Value left = in_whole_lines(with_two_batch_axes(call.operand(0)), may_be_transposed);
  const Value right =
      swapped(in_whole_lines(swapped(with_two_batch_axes(call.operand(1))), may_be_transposed));
  ir::Dims shape = left.shape();
  shape.back() = call.size(-1);
  return reshape(call.builder().add(call.node().primitive, call.type(), shape, {left, right}),
                 call.shape());
}

Value joined_lines(const ir::Values& calls) {
  const auto lines_of = [](Value call) { return transpose(call.operand(1), {1, 0}); };
  const Value lines = in_whole_lines(compact(ir::concat(map_to_vector(calls, lines_of), 0)), false);
  const Value first = calls[0];
  return first.builder().add(first.node().primitive, first.type(), {first.size(0), lines.size(0)},
                             {first.operand(0), transpose(lines, {1, 0})});
}

// A tile has the same columns of both panels, which for quantised weights must be whole strips.
bool takes_own_epilogue(const Call& call, const Kernel& epilogue) {
  if (compiler::EpilogueLayout(call, epilogue).panels == 1) return true;
  const auto* conv = std::get_if<ir::Conv>(&call.primitive);
  return (conv == nullptr || conv->groups == 1) &&
         call.outputs[0].shape.back().known_factor() % (2 * kStripWidth) == 0;
}

}  // namespace

bool multiplies(MainLoop loop, Value call, const Setting& setting) {
  if (kTensorFloat8s.has(call.operand(0).type())) return setting.gpu.architecture >= 89;
  if (call.type() != DType::Float32) return call.type() != DType::Float64;
  return loop == MainLoop::Mma || may_round_to_tf32(call.node().primitive, setting);
}

TableRow own_product_row(MainLoop loop, const Setting& setting) {
  return {{.kind = Implementation::Kind::Product,
           .is_available = loop == MainLoop::Mma || setting.gpu.has_wgmma(),
           .accepts = [=, &setting](Value call) { return multiplies(loop, call, setting); },
           .takes_epilogue = takes_own_epilogue,
           .finds_extremes = true,
           .wants_merged_layers = true,
           .multiplies_bytes = true,
           .multiplies_float8 = true},
          [=, &setting](const Call& call, const Binder& binder) -> LaunchPtr {
            return (loop == MainLoop::Wgmma ? bind_wgmma_product : bind_mma_product)(call, binder,
                                                                                     setting);
          }};
}

TableRow dense_product_row(MainLoop loop, const Setting& setting) {
  TableRow row = own_product_row(loop, setting);
  Implementation& rules = row.rules;
  rules.lower = [=](Value call) { return with_whole_lines(call, loop); };
  rules.reads_in_place = [](int, const Region&) { return true; };
  rules.join = joined_lines;
  if (loop == MainLoop::Wgmma) {
    rules.name = "wgmma_product";
    rules.summary = "wgmma and bulk copies, for halves, bytes, float8 and TF32, with any epilogue";
    return row;
  }
  rules.name = "mma_product";
  rules.summary = "mma.sync, or plain arithmetic for float32, with any epilogue";
  // For floats and many rows, cuBLASLt has been tuned on each GPU, and this kernel has not.
  rules.is_preferred = [](Value call) {
    return !is_float(call.operand(0).type()) ||
           (is_half(call.type()) && call.rank() == 2 && call.operand(1).node().is_constant &&
            call.size(0) <= kFewRows);
  };
  return row;
}

}  // namespace onnxfuse::backend::cuda
