#include "backend/grouped_decompositions.h"

#include "ir/indexing.h"
#include "ir/math.h"
#include "ir/views.h"

namespace onnxfuse::backend {
namespace {

using ir::Dim;
using ir::Dims;
using ir::Value;

// There are up to two tiles for each group, and a tile's weights are read, written and read again.
constexpr int64_t kFewRowsPerGroup = 8;

// What tensor cores take at once.
constexpr int64_t kTileRowsUnit = 16;

// `take` along the first axis, moved to beneath any arithmetic, so that quantised weights are
// expanded only for the groups that are chosen.
Value take_groups(Value weights, Value choices) {
  const ir::Node& node = weights.node();
  const Dims shape = concatenated(choices.shape(), ir::sizes_of(node.shape, 1, node.rank()));
  if (is_broadcast(node, 0)) return broadcast_to(slice(weights, 0, 0, 1), shape);
  if (const auto order = as_transpose(node); order && order->front() == 0)
    return transpose(take_groups(weights.operand(0), choices), *order);
  const bool keeps_groups =
      node.is<ir::Map>() ||
      (node.is<ir::Reshape>() && known_equal(node.operand(0).shape[0], node.shape[0]));
  if (!keeps_groups) return take(weights, choices, 0);
  const auto taken = [&](Value operand) { return take_groups(operand, choices); };
  return weights.builder().add(node.primitive, node.type, shape,
                               map_to_vector(weights.operands(), taken));
}

Value as_gathered_reduction(Value call) {
  const Value weights = take_groups(call.operand(1), merge_axes(call.operand(2), 0, 2));
  const Value terms = unsqueeze(widen(call.operand(0)), {2}) *
                      split_axis(widen(weights), 0, call.operand(2).shape());
  return promote(squeeze(sum(terms, {3}), {3}), call.type());
}

// The rows are sorted by group, and each group's are padded to whole tiles. However the rows have
// chosen, the tiles are at most as many as `tiles`, so no size depends on the data.
Value as_sorted_tiles(Value call) {
  ir::Builder& builder = call.builder();
  const Value choices = merge_axes(call.operand(2), 0, 2);
  const Dim count = choices.size();
  const Dim groups = call.operand(1).size(0);
  const Dim tile_rows = max(divide_up(count, groups * kTileRowsUnit), 1) * kTileRowsUnit;
  const Dim tiles = count / tile_rows + min(groups, count);
  const auto count_true = [](Value flags) {
    return squeeze(sum(cast(flags, DType::Int64), {1}), {1});
  };
  const auto starts = [](Value sizes) { return scan(ir::Reducer::Sum, sizes, 0) - sizes; };

  const Value group_rows = count_true(equal(unsqueeze(builder.iota(groups), {1}), choices));
  const Value group_tiles = (group_rows + (tile_rows - 1)) / tile_rows;
  const Value first_tile = starts(group_tiles);
  const Value padding_before = first_tile * tile_rows - starts(group_rows);

  // A spare tile repeats the last that is in use.
  const Value tile = min(builder.iota(tiles), sum(group_tiles, {0}) - 1);
  const Value group = compact(count_true(first_tile + group_tiles <= unsqueeze(tile, {1})));
  const Value rank =
      unsqueeze(tile * tile_rows - take(padding_before, group, 0), {1}) + builder.iota(tile_rows);
  const Value order = argsort(choices, 0, count, false);
  const Value rows =
      take(merge_axes(call.operand(0), 0, 2), take(order, min(rank, count - 1), 0), 0);
  const Value products = matmul(rows, transpose(take_groups(call.operand(1), group), {0, 2, 1}));

  const Value places = argsort(order, 0, count, false) + take(padding_before, choices, 0);
  return reshape(take(merge_axes(products, 0, 2), places, 0), call.shape());
}

}  // namespace

bool has_few_rows_per_group(Value call) {
  return call.operand(2).size() <= kFewRowsPerGroup * call.operand(1).size(0);
}

TableRow gathered_reduction_row(Preference is_preferred) {
  return {{.name = "gathered_reduction",
           .kind = Implementation::Kind::GroupedProduct,
           .summary = "a fused reduction in which each row reads its own group's weights",
           .is_preferred = std::move(is_preferred),
           .lower = as_gathered_reduction}};
}

TableRow sorted_tiles_row() {
  return {{.name = "sorted_tiles",
           .kind = Implementation::Kind::GroupedProduct,
           .summary = "a batched matmul of rows that are sorted into tiles, each with one group",
           .lower = as_sorted_tiles}};
}

}  // namespace onnxfuse::backend
