// One operation on one tile.
#include "backend/cpu/tile/tile_runner.h"
#include "ir/evaluate.h"

namespace onnxfuse::backend::cpu {
namespace {

// How far a loop looks ahead in a call's block, which has no next tile.
constexpr int64_t kPrefetchedRows = 8;

template <typename T>
T& element(Strip strip, int64_t row, int64_t column) {
  return reinterpret_cast<T*>(strip.data + row * strip.row_bytes)[strip.is_splat ? 0 : column];
}

// The caller's own buffer for a result may start anywhere, and the last tile may end anywhere.
bool may_stream(const Fusion& fusion, const LoopTile& tile) {
  return fusion.streaming_code != nullptr && tile.columns % fusion.code->lanes == 0 &&
         std::ranges::all_of(fusion.streamed, [&](int strip) {
           const LoopTile::Rows& rows = tile.strips[strip];
           return reinterpret_cast<uintptr_t>(rows.data) % kCacheLine == 0 &&
                  (tile.rows == 1 || rows.row_bytes % kCacheLine == 0);
         });
}

}  // namespace

int64_t TileRunner::offset_of(const Walk& walk) const {
  int64_t offset = 0;
  for (const auto& [axis, stride] : walk.strides) offset += position_[axis] * stride;
  return offset;
}

// As rows and columns of a routine, to which a value that spans only the rows is one row.
std::pair<int64_t, int64_t> TileRunner::extent_of(Span span) const {
  if (span.columns) return {span.rows ? rows_ : 1, columns_};
  return {1, span.rows ? rows_ : 1};
}

// A slot as an operand of an operation over `span`.
Strip TileRunner::strip_of(int index, Span span) const {
  if (index == kNone) return {};
  const Slot& slot = program_.slots[index];
  int64_t row_bytes = slot.row_bytes;
  if (slot.home == Slot::Home::Register && slot.span.rows) {
    row_bytes = slot.width * (slot.span.columns ? columns_ : 1);
  }
  return {data_[index], row_bytes, span.columns ? !slot.span.columns : !slot.span.rows};
}

Transfer TileRunner::transfer_of(int slot, std::byte* memory, int64_t row_bytes,
                                 int64_t column_bytes) const {
  const Span span = program_.slots[slot].span;
  const auto [rows, columns] = extent_of(span);
  return {rows, columns, data_[slot], memory, row_bytes, span.columns ? column_bytes : row_bytes};
}

void TileRunner::run(const Section& section, bool with_stores) {
  for (const TileOp& op : section) {
    if (with_stores || !op.is_store) {
      execute(op);
    } else if (op.kind == TileOp::Kind::Fused) {
      run(program_.fusions[op.fusion].members, false);
    }
  }
}

void TileRunner::execute(const TileOp& op) {
  const Walk* walk = op.walk == kNone ? nullptr : &program_.walks[op.walk];
  const auto start_moved_by = [&](int scalar) {
    const int64_t elements = scalar == kNone ? 0 : element<int64_t>({data_[scalar]}, 0, 0);
    return address_of(op.walk) + elements * program_.slots[op.out].width;
  };
  switch (op.kind) {
    case TileOp::Kind::Locate:
      data_[op.out] = start_moved_by(op.in[0]);
      return;
    case TileOp::Kind::Compute:
      return compute(op);
    case TileOp::Kind::Fused:
      return run_loop(program_.fusions[op.fusion]);
    case TileOp::Kind::Gather: {
      Transfer transfer =
          transfer_of(op.out, start_moved_by(op.in[2]), walk->row_stride, walk->column_stride);
      transfer.offsets = strip_of(op.in[0], program_.slots[op.out].span);
      transfer.conditions = strip_of(op.in[1], program_.slots[op.out].span);
      if (program_.tiling.has_whole_rows) transfer.ahead = distance_to_next(*walk);
      return op.transfer(transfer);
    }
    case TileOp::Kind::Spread: {
      const Strip in = strip_of(op.in[0], kWholeTile);
      return op.transfer(transfer_of(op.out, in.data, in.row_bytes,
                                     in.is_splat ? 0 : program_.slots[op.out].width));
    }
    case TileOp::Kind::Scatter: {
      Transfer transfer =
          transfer_of(op.in[0], address_of(op.walk), walk->row_stride, walk->column_stride);
      if (program_.tiling.has_whole_rows) transfer.ahead = distance_to_next(*walk);
      return op.transfer(transfer);
    }
    case TileOp::Kind::Index:
      return write_indices(op);
    case TileOp::Kind::Check:
      return check_indices(op);
    case TileOp::Kind::Reduce:
      return reduce(op);
    case TileOp::Kind::Accumulate:
      return accumulate(op.total, strip_of(op.in[0], program_.slots[op.in[0]].span));
  }
}

void TileRunner::compute(const TileOp& op) const {
  const Span span = program_.slots[op.out].span;
  const auto [rows, columns] = extent_of(span);
  const auto [walk, offset, step] = op.prefetch;
  op.routine({op.is_flat ? 1 : rows,
              op.is_flat ? rows * columns : columns,
              strip_of(op.out, span),
              {strip_of(op.in[0], span), strip_of(op.in[1], span), strip_of(op.in[2], span)},
              {walk == kNone ? data_[op.out] : address_of(walk) + offset, step}});
}

// UBSan would look for the function's type just before the assembled code, where nothing is mapped.
#ifdef __clang__
[[clang::no_sanitize("function")]]
#endif
void TileRunner::run_loop(const Fusion& fusion) {
  const auto [rows, columns] = extent_of(fusion.span);
  LoopTile tile;
  tile.rows = fusion.is_flat ? 1 : rows;
  tile.columns = fusion.is_flat ? rows * columns : columns;
  if (rows == 0 || !fusion.takes(tile.columns)) return run(fusion.members);
  for (size_t i = 0; i < fusion.strips.size(); ++i) {
    const Strip strip = strip_of(fusion.strips[i], fusion.span);
    tile.strips[i] = {strip.data, strip.row_bytes};
  }
  for (const int strip : fusion.scattered) {
    const Walk& walk = program_.walks[program_.slots[fusion.strips[strip]].walk];
    tile.strips[strip].ahead =
        walk.loops.empty() ? kPrefetchedRows * walk.row_stride : distance_to_next(walk);
  }
  for (size_t i = fusion.strips.size(); const TileOp::Prefetch& fetch : fusion.fetches)
    tile.strips[i++] = {address_of(fetch.walk) + fetch.offset, fetch.step};
  tile.gives_up = 0;
  (may_stream(fusion, tile) ? fusion.streaming_code : fusion.code)->run(tile);
  if (tile.gives_up != 0) run(fusion.members);
}

void TileRunner::write_indices(const TileOp& op) const {
  const Walk& walk = program_.walks[op.walk];
  const Transfer shape = transfer_of(op.out, nullptr, walk.row_stride, walk.column_stride);
  auto* out = reinterpret_cast<int64_t*>(shape.dense);
  int64_t first = walk.place.offset + offset_of(walk);
  for (int64_t row = 0; row < shape.rows; ++row, first += shape.row_bytes) {
    for (int64_t column = 0; column < shape.columns; ++column)
      *out++ = first + column * shape.column_bytes;
  }
}

void TileRunner::check_indices(const TileOp& op) const {
  const Span span = program_.slots[op.out].span;
  const auto [rows, columns] = extent_of(span);
  const Strip indices = strip_of(op.in[0], span);
  const Strip conditions = strip_of(op.in[2], span);
  const int64_t extent = element<int64_t>({data_[op.in[1]]}, 0, 0);
  const int64_t lowest = op.counts_from_end ? -extent : 0;
  auto* out = reinterpret_cast<int64_t*>(data_[op.out]);
  for (int64_t row = 0; row < rows; ++row, out += columns) {
    if (!indices.is_splat &&
        copy_plain_indices(&element<int64_t>(indices, row, 0), columns, extent, out))
      continue;
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t index = element<int64_t>(indices, row, column);
      const bool is_valid = index < extent && index >= lowest;
      if (!is_valid &&
          (conditions.data == nullptr || element<int32_t>(conditions, row, column) != 0)) {
        throw ir::IndexFault{op.origin, index, lowest, extent};
      }
      out[column] = !is_valid ? 0 : index < 0 ? index + extent : index;
    }
  }
}

void TileRunner::reduce(const TileOp& op) const {
  const Span span = program_.slots[op.in[0]].span;
  const auto [rows, columns] = extent_of(span);
  Reduction tile{op.is_flat ? 1 : rows, op.is_flat ? rows * columns : columns,
                 strip_of(op.in[0], span), data_[op.in[0]], data_[op.out]};
  if (const Slot& in = program_.slots[op.in[0]];
      in.walk != kNone && !in.is_staged && !in.is_fetched)
    tile.next += distance_to_next(program_.walks[in.walk]);
  if (op.walk != kNone) {
    const Walk& walk = program_.walks[op.walk];
    tile.positions = reinterpret_cast<int64_t*>(data_[op.out]);
    tile.values += program_.capacity(program_.slots[op.out].span) * sizeof(int64_t);
    tile.first = offset_of(walk);
    tile.step = op.along_rows && span.columns ? walk.column_stride : walk.row_stride;
  }
  op.reduce(tile);
}

}  // namespace onnxfuse::backend::cpu
