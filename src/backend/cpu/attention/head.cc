#include "backend/cpu/attention/head.h"

#include "backend/cpu/simd/routines.h"
#include "core/util.h"

namespace onnxfuse::backend::cpu {
namespace {

constexpr int64_t kCellKeys = ir::Attention::kCellSize;

// Packing takes about as long as this many rows lose without it.
constexpr int64_t kMostRowsInPlace = 12;

Panels key_panels(const BoundAttention& at, int64_t count, const Microkernels& kernels) {
  return {{at.k.type, {at.depth}, {at.k.strides[3]}, count, at.k.strides[2]},
          kernels.vectors * kernels.lanes,
          kernels.lanes};
}

Panels value_panels(const BoundAttention& at, int64_t count, const Microkernels& kernels) {
  return {{at.v.type, {count}, {at.v.strides[2]}, at.width, at.v.strides[3]},
          kernels.vectors * kernels.lanes,
          kernels.lanes};
}

}  // namespace

Head::Layout::Layout(const BoundAttention& at)
    : at(at),
      microkernels(portable_microkernels(at.k.type)),
      routines(find_score_routines(at.k.type)),
      reads_in_place(at.rows() <= kMostRowsInPlace && at.depth % microkernels.lanes == 0 &&
                     at.width % microkernels.lanes == 0),
      panel_width(microkernels.vectors * microkernels.lanes),
      cells(reads_in_place ? 0 : ceil_div(at.keys, kCellKeys)),
      cell_keys(key_panels(at, kCellKeys, microkernels)),
      cell_values(value_panels(at, kCellKeys, microkernels)) {}

int64_t Head::Layout::bytes() const {
  return round_up(cells * (cell_keys.bytes() + cell_values.bytes() + 1), kVectorBytes);
}

Head::Head(const Layout& layout, std::byte* memory)
    : layout_(layout),
      at_(layout.at),
      element_bytes_(static_cast<int64_t>(size_of(at_.k.type))),
      packed_keys_(memory),
      packed_values_(memory + layout.cells * layout.cell_keys.bytes()),
      is_packed_(
          reinterpret_cast<bool*>(packed_values_ + layout.cells * layout.cell_values.bytes()),
          layout.cells) {}

void Head::open(const std::byte* keys, const std::byte* values) {
  keys_ = keys;
  values_ = values;
  std::ranges::fill(is_packed_, false);
}

std::byte* Head::packed_keys(int64_t key) const {
  return packed_keys_ + key * at_.depth * element_bytes_;
}

// A panel of values runs through all the cells, so that one product can take several.
std::byte* Head::packed_values(int64_t panel, int64_t key) const {
  return packed_values_ + layout_.cells * layout_.cell_values.offset(0, panel) +
         key * layout_.cell_values.stride(panel) * element_bytes_;
}

void Head::pack(KeyRange cell) {
  const auto pack_as = [&](const Panels& keys, const Panels& values) {
    for (int64_t panel = 0; panel < keys.count(); ++panel) {
      keys.pack(keys_ + cell.first * at_.k.strides[2] * element_bytes_, 0, panel,
                packed_keys(cell.first + keys.first_column(panel)));
    }
    for (int64_t panel = 0; panel < values.count(); ++panel) {
      values.pack(values_ + cell.first * at_.v.strides[2] * element_bytes_, 0, panel,
                  packed_values(panel, cell.first));
    }
  };
  if (cell.count == kCellKeys) return pack_as(layout_.cell_keys, layout_.cell_values);
  pack_as(key_panels(at_, cell.count, layout_.microkernels),
          value_panels(at_, cell.count, layout_.microkernels));
}

void Head::multiply(const float* left, int64_t left_stride, int64_t rows, int64_t columns,
                    MicroProduct product) const {
  std::array<const std::byte*, kMicroRows> pointers;
  product.rows = pointers.data();
  product.segments = 1;
  for (int64_t first = 0; first < rows; first += kMicroRows) {
    const int64_t count = std::min(kMicroRows, rows - first);
    for (int64_t i = 0; i < count; ++i)
      pointers[i] = reinterpret_cast<const std::byte*>(left + (first + i) * left_stride);
    layout_.microkernels.find(count, columns)(product);
    product.out += kMicroRows * product.out_stride * sizeof(float);
  }
}

void Head::score(const float* queries, int64_t rows, KeyRange range, FloatRows scores) {
  if (layout_.reads_in_place) {
    return layout_.routines.multiply_keys(
        {queries, rows, at_.depth, keys_ + range.first * at_.k.strides[2] * element_bytes_,
         at_.k.strides[2], range.count, scores.data, scores.stride});
  }
  for (int64_t column = 0; column < range.count; column += layout_.panel_width) {
    const int64_t cell = (range.first + column) / kCellKeys;
    if (!std::exchange(is_packed_[cell], true))
      pack({cell * kCellKeys, std::min(kCellKeys, range.count - column)});
    const int64_t columns = std::min(layout_.panel_width, range.count - column);
    const std::byte* panel = packed_keys(range.first + column);
    multiply(queries, at_.depth, rows, columns,
             {.depth = at_.depth,
              .panel = panel,
              .panel_stride = round_up(columns, layout_.microkernels.lanes),
              .out = reinterpret_cast<std::byte*>(scores.data + column),
              .out_stride = scores.stride,
              .prefetch = panel + layout_.cell_keys.panel_bytes()});
  }
}

void Head::mix(FloatRows weights, int64_t rows, KeyRange range, FloatRows mixed) const {
  const Panels& panels = layout_.cell_values;
  // In place, each panel takes a part of every line, so a few keys at a time stay in the L1 cache.
  const int64_t step = layout_.reads_in_place ? kCellKeys / 2 : range.count;
  const int64_t row_bytes = at_.v.strides[2] * element_bytes_;
  for (int64_t done = 0; done < range.count; done += step) {
    for (int64_t panel = 0; panel < panels.count(); ++panel) {
      const int64_t key = range.first + done;
      const int64_t column = panels.first_column(panel);
      MicroProduct product{
          .depth = std::min(step, range.count - done),
          .panel = values_ + key * row_bytes + column * element_bytes_,
          .panel_stride = at_.v.strides[2],
          .out = reinterpret_cast<std::byte*>(mixed.data + column),
          .out_stride = mixed.stride,
          .accumulates = true,
          .prefetch = values_ + (key + step) * row_bytes + column * element_bytes_ * step};
      if (!layout_.reads_in_place) {
        product.prefetch = product.panel = packed_values(panel, key);
        product.panel_stride = panels.stride(panel);
      }
      multiply(weights.data + done, weights.stride, rows, panels.columns(panel), product);
    }
  }
}

}  // namespace onnxfuse::backend::cpu
