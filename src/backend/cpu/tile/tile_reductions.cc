// The operations by which a tile is reduced.
#include "backend/cpu/tile/tile_builder.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

ReduceRoutine routine_for(ir::Reducer reducer, DType type, bool along_rows, bool squares) {
  if (!is_arg(reducer)) return find_reduction(reducer, type, along_rows, squares);
  const Search search = find_search(reducer, type);
  return along_rows ? search.along_rows : search.along_columns;
}

}  // namespace

int TileBuilder::reduce(int value, ir::Reducer reducer, DType type, bool squares, Span out,
                        bool is_flat) {
  const Slot in = slot(value);
  const bool along_rows = in.span.columns ? !out.columns && in.span != out : in.span != out;
  const int result = add_register(is_arg(reducer) ? DType::Int64 : compute_type(type), out);
  return emit({.kind = TileOp::Kind::Reduce,
               .out = result,
               .in = {value, kNone, kNone},
               .walk = is_arg(reducer) ? position_walk() : kNone,
               .is_flat = is_flat || in.span == out,
               .along_rows = along_rows,
               .is_float_sum = reducer == ir::Reducer::Sum && type == DType::Float32,
               .squares = squares,
               .reduce = routine_for(reducer, type, along_rows, squares)});
}

int TileBuilder::reduce_tile(int value, ir::Reducer reducer, DType type, bool squares) {
  const Span reduced{tiling_.row().is_reduced && tiling_.rows > 1,
                     tiling_.column().is_reduced && tiling_.columns > 1};
  const Span span = slot(value).span | reduced;
  const Span out{span.rows && !reduced.rows, span.columns && !reduced.columns};
  // The routines read a whole vector even of a shorter row, which only a register allows.
  const int64_t side = span.columns ? tiling_.columns : tiling_.rows;
  const int64_t extent = (span.columns ? tiling_.column() : tiling_.row()).extent;
  const int64_t shortest = span == Span{} ? 1 : extent % side == 0 ? side : extent % side;
  const bool is_folded = span == kWholeTile && out == Span{false, true} && is_dense(value);
  const bool may_overrun = !is_folded && slot(value).home != Slot::Home::Register &&
                           !slot(value).is_staged &&
                           shortest * bytes_of(compute_type(type)) < vector_bytes();
  if (slot(value).span != span || may_overrun || (span == out && !is_dense(value))) {
    value = spread(value, span);
  }

  if (reduced == kWholeTile && !is_dense(value)) {
    value = reduce(value, reducer, type, squares, {true, false});
    return reduce(value, reducer, compute_type(type), false, out);
  }
  const bool is_done = span == out && !squares && type == compute_type(type) && !is_arg(reducer);
  return is_done ? value : reduce(value, reducer, type, squares, out, reduced == kWholeTile);
}

int TileBuilder::accumulate(int partial, ir::Reducer reducer, DType type, int64_t identity) {
  const Span span = slot(partial).span;
  const int result = add_register(is_arg(reducer) ? DType::Int64 : type, span);
  emit({.kind = TileOp::Kind::Accumulate,
        .in = {partial, kNone, kNone},
        .total = length(program_.totals)});
  program_.totals.push_back({result, reducer, identity, find_map(combiner(reducer), type),
                             is_arg(reducer) ? find_search(reducer, type).merge : nullptr,
                             program_.capacity(span) * (is_arg(reducer) ? 16 : bytes_of(type))});
  return result;
}

}  // namespace onnxfuse::backend::cpu
