#include "backend/cpu/tile_runner.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <ranges>

#include "backend/cpu/scratch.h"
#include "core/util.h"
#include "ir/evaluate.h"

namespace onnxfuse::backend::cpu {
namespace {

using Kind = TileOp::Kind;
constexpr Span kFull{true, true};

template <typename T>
T& element(Strip strip, int64_t row, int64_t column) {
  return reinterpret_cast<T*>(strip.data + row * strip.row_bytes)[strip.is_splat ? 0 : column];
}

template <typename T>
std::span<T> carve(std::byte*& memory, size_t count) {
  const auto bytes = round_up(static_cast<int64_t>(count * sizeof(T)), kVectorBytes);
  return {reinterpret_cast<T*>(std::exchange(memory, memory + bytes)), count};
}

// Each argument is `capacity` positions followed by their values. A NaN is one at position 0.
template <typename T>
void merge_extremes(ir::Reducer reducer, int64_t count, int64_t capacity, const std::byte* earlier,
                    const std::byte* later, std::byte* out) {
  const bool is_max = combiner(reducer) == ir::Op::Max;
  const auto* at_a = reinterpret_cast<const int64_t*>(earlier);
  const auto* at_b = reinterpret_cast<const int64_t*>(later);
  const auto* a = reinterpret_cast<const T*>(at_a + capacity);
  const auto* b = reinterpret_cast<const T*>(at_b + capacity);
  auto* at_out = reinterpret_cast<int64_t*>(out);
  for (int64_t i = 0; i < count; ++i) {
    const bool wins_tie = prefers_last(reducer) == (at_b[i] > at_a[i]);
    const bool moves = (is_max ? b[i] > a[i] : b[i] < a[i]) || (b[i] == a[i] && wins_tie);
    at_out[i] = moves ? at_b[i] : at_a[i];
    reinterpret_cast<T*>(at_out + capacity)[i] = moves ? b[i] : a[i];
  }
}

template <typename Visit>
void for_each_total(const Section& sweep, Visit visit) {
  for (const TileOp& op : sweep) {
    if (op.kind == Kind::Accumulate) visit(op.total);
  }
}

int64_t offset_of_total(const TileProgram& program, int total) {
  int64_t offset = 0;
  for (int i = 0; i < total; ++i) offset += program.totals[i].bytes;
  return offset;
}

}  // namespace

int64_t TileRunner::totals_bytes(const TileProgram& program) {
  return offset_of_total(program, length(program.totals));
}

TileRunner::TileRunner(const TileProgram& program, const Frame& frame) : program_(program) {
  const size_t axes = program.tiling.space.axes.size();
  const auto levels = static_cast<int>(std::bit_width<uint64_t>(program.tiling.tiles(true)));
  std::byte* memory = thread_scratch(
      ScratchUse::Tiles, (2 * program.slots.size() + program.walks.size() + axes) * 8 +
                             program.totals.size() * sizeof(Cascade) + 6 * kVectorBytes +
                             totals_bytes(program) * (levels + 2) + program.register_bytes);
  data_ = carve<std::byte*>(memory, program.slots.size());
  bases_ = carve<std::byte*>(memory, program.walks.size());
  position_ = carve<int64_t>(memory, axes);
  cascades_ = carve<Cascade>(memory, program.totals.size());
  const std::span constants = carve<int64_t>(memory, program.slots.size());
  for (size_t total = 0; total < cascades_.size(); ++total) {
    const auto fresh = [&] { return std::exchange(memory, memory + program.totals[total].bytes); };
    std::generate_n(cascades_[total].levels.begin(), levels, fresh);
    std::ranges::generate(cascades_[total].spares, fresh);
    cascades_[total].count = 0;
  }
  for (size_t i = 0; i < data_.size(); ++i) {
    const Slot& slot = program.slots[i];
    constants[i] = slot.offset;
    data_[i] = slot.home == Slot::Home::Register ? memory + slot.offset
                                                 : reinterpret_cast<std::byte*>(&constants[i]);
  }
  for (size_t i = 0; i < bases_.size(); ++i) {
    const Place place = program.walks[i].place;
    bases_[i] = place.buffer >= 0 ? frame[place].pointer : nullptr;
  }
  std::ranges::fill(position_, 0);
  rows_ = program.tiling.rows;
  columns_ = program.tiling.columns;
  run(program.setup);
}

// Moving through the space.

void TileRunner::seek(const std::vector<Tiling::Loop>& loops, int64_t tile) {
  for (const Tiling::Loop& loop : loops | std::views::reverse) {
    position_[loop.axis] = tile == 0 ? 0 : tile % loop.count * loop.step;
    if (tile != 0) tile /= loop.count;
  }
  measure_tile();
}

void TileRunner::advance(const std::vector<Tiling::Loop>& loops) {
  for (const Tiling::Loop& loop : loops | std::views::reverse) {
    position_[loop.axis] += loop.step;
    if (position_[loop.axis] < loop.count * loop.step) break;
    position_[loop.axis] = 0;
  }
  measure_tile();
}

void TileRunner::measure_tile() {
  const Tiling& tiling = program_.tiling;
  rows_ = std::min(tiling.rows, tiling.row().extent - position_[tiling.row_axis]);
  columns_ = std::min(tiling.columns, tiling.column().extent - position_[tiling.column_axis]);
}

void TileRunner::run_tiles(int64_t begin, int64_t end) {
  const Tiling& tiling = program_.tiling;
  const int64_t reduced_tiles = tiling.tiles(true);
  seek(tiling.kept_loops, begin);
  for (int64_t tile = begin; tile < end; ++tile, advance(tiling.kept_loops)) {
    run(program_.kept[0]);
    for (int pass = 0; pass < length(program_.sweeps); ++pass) {
      sweep(pass, 0, reduced_tiles);
      run(program_.kept[pass + 1]);
    }
  }
}

void TileRunner::run_block(std::byte* accumulator, int64_t row, int64_t rows, int64_t column,
                           int64_t columns) {
  position_[0] = row;
  position_[1] = column;
  columns_ = columns;
  for (size_t i = 0; i < bases_.size(); ++i) {
    const Walk& walk = program_.walks[i];
    if (walk.place.buffer == Access::kAccumulator) bases_[i] = accumulator - offset_of(walk);
  }
  for (; position_[0] < row + rows; position_[0] += rows_) {
    rows_ = std::min(program_.tiling.rows, row + rows - position_[0]);
    run(program_.kept[0]);
  }
}

void TileRunner::sweep(int pass, int64_t begin, int64_t end) {
  const std::vector<Tiling::Loop>& loops = program_.tiling.reduced_loops;
  if (begin < end) seek(loops, begin);
  for (int64_t tile = begin; tile < end; ++tile, advance(loops)) run(program_.sweeps[pass]);
  for_each_total(program_.sweeps[pass], [&](int total) { conclude(total); });
}

void TileRunner::restore(int pass, const std::byte* finished, bool with_stores) {
  run(program_.kept[0], with_stores);
  for (int earlier = 0; earlier < pass; ++earlier) {
    for_each_total(program_.sweeps[earlier], [&](int index) {
      const Total& total = program_.totals[index];
      std::memcpy(data_[total.slot], finished + offset_of_total(program_, index), total.bytes);
    });
    run(program_.kept[earlier + 1], with_stores);
  }
}

void TileRunner::export_totals(int pass, std::byte* totals) const {
  for_each_total(program_.sweeps[pass], [&](int index) {
    const Total& total = program_.totals[index];
    std::memcpy(totals + offset_of_total(program_, index), data_[total.slot], total.bytes);
  });
}

void TileRunner::run_part(int64_t tile, int pass, int64_t begin, int64_t end,
                          const std::byte* finished, std::byte* partial) {
  seek(program_.tiling.kept_loops, tile);
  restore(pass, finished, false);
  sweep(pass, begin, end);
  export_totals(pass, partial);
}

void TileRunner::combine_parts(int64_t tile, int pass, const std::byte* partials, int64_t count,
                               std::byte* finished) {
  seek(program_.tiling.kept_loops, tile);
  for_each_total(program_.sweeps[pass], [&](int total) {
    const int slot = program_.totals[total].slot;
    Strip strip = strip_of(slot, program_.slots[slot].span);
    for (int64_t part = 0; part < count; ++part) {
      strip.data = const_cast<std::byte*>(partials) + part * totals_bytes(program_) +
                   offset_of_total(program_, total);
      accumulate(total, strip);
    }
    conclude(total);
  });
  export_totals(pass, finished);
}

void TileRunner::finish_tile(int64_t tile, const std::byte* finished) {
  seek(program_.tiling.kept_loops, tile);
  restore(length(program_.sweeps), finished, true);
}

// One operation on one tile.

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
inline Strip TileRunner::strip_of(int index, Span span) const {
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
    if (with_stores || !op.is_store) execute(op);
  }
}

void TileRunner::execute(const TileOp& op) {
  const Walk* walk = op.walk == kNone ? nullptr : &program_.walks[op.walk];
  const auto start_moved_by = [&](int scalar) {
    const int64_t elements = scalar == kNone ? 0 : element<int64_t>({data_[scalar]}, 0, 0);
    return address_of(op.walk) + elements * program_.slots[op.out].width;
  };
  switch (op.kind) {
    case Kind::Locate:
      data_[op.out] = start_moved_by(op.in[0]);
      return;
    case Kind::Compute:
      return compute(op);
    case Kind::Gather: {
      Transfer transfer =
          transfer_of(op.out, start_moved_by(op.in[2]), walk->row_stride, walk->column_stride);
      transfer.offsets = strip_of(op.in[0], program_.slots[op.out].span);
      transfer.conditions = strip_of(op.in[1], program_.slots[op.out].span);
      return op.transfer(transfer);
    }
    case Kind::Spread: {
      const Strip in = strip_of(op.in[0], kFull);
      return op.transfer(transfer_of(op.out, in.data, in.row_bytes,
                                     in.is_splat ? 0 : program_.slots[op.out].width));
    }
    case Kind::Scatter:
      return op.transfer(
          transfer_of(op.in[0], address_of(op.walk), walk->row_stride, walk->column_stride));
    case Kind::Index:
      return write_indices(op);
    case Kind::Check:
      return check_indices(op);
    case Kind::Reduce:
      return reduce(op);
    case Kind::Accumulate:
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
                 strip_of(op.in[0], span), data_[op.out]};
  if (op.walk != kNone) {
    const Walk& walk = program_.walks[op.walk];
    tile.positions = reinterpret_cast<int64_t*>(data_[op.out]);
    tile.values += program_.capacity(program_.slots[op.out].span) * sizeof(int64_t);
    tile.first = offset_of(walk);
    tile.step = op.along_rows && span.columns ? walk.column_stride : walk.row_stride;
  }
  op.reduce(tile);
}

// Totals across tiles.

void TileRunner::merge(const Total& total, std::byte* earlier, Strip later, std::byte* out) const {
  const Span span = program_.slots[total.slot].span;
  const auto [rows, columns] = extent_of(span);
  if (!is_arg(total.reducer)) {
    later.is_splat = false;
    return total.merge({1, rows * columns, {out}, {Strip{earlier}, later}, {out}});
  }
  const auto merge_as = total.type == DType::Float32   ? merge_extremes<float>
                        : total.type == DType::Float64 ? merge_extremes<double>
                        : total.type == DType::Int32   ? merge_extremes<int32_t>
                        : total.type == DType::Int64   ? merge_extremes<int64_t>
                                                       : merge_extremes<uint64_t>;
  merge_as(total.reducer, rows * columns, program_.capacity(span), earlier, later.data, out);
}

void TileRunner::accumulate(int index, Strip partial) {
  const Total& total = program_.totals[index];
  auto& [levels, spares, count] = cascades_[index];
  const int carries = std::countr_one(count++);
  if (carries == 0) {
    const auto [rows, columns] = extent_of(program_.slots[total.slot].span);
    std::memcpy(
        levels[0], partial.data,
        is_arg(total.reducer) ? total.bytes : rows * columns * program_.slots[total.slot].width);
  }
  for (int level = 0; level < carries; ++level) {
    std::byte* out = level + 1 == carries ? levels[carries] : spares[level % 2];
    merge(total, levels[level], partial, out);
    partial = {out};
  }
}

void TileRunner::conclude(int index) {
  const Total& total = program_.totals[index];
  auto& [levels, spares, count] = cascades_[index];
  std::byte* result = nullptr;
  for (; count != 0; count &= count - 1) {
    std::byte* level = levels[std::countr_zero(count)];
    std::swap(spares[0], spares[1]);
    if (result != nullptr) merge(total, level, {result}, spares[0]);
    result = result == nullptr ? level : spares[0];
  }
  if (result != nullptr) {
    std::memcpy(data_[total.slot], result, total.bytes);
    return;
  }
  const int64_t width = program_.slots[total.slot].width;
  for (int64_t offset = 0; offset < total.bytes; offset += width) {
    ir::store_scalar(program_.slots[total.slot].type, data_[total.slot] + offset, total.identity);
  }
}

}  // namespace onnxfuse::backend::cpu
