#include "backend/cpu/gemm/gemm_kernel.h"

#include <cstring>

#include "backend/cpu/simd/routines.h"
#include "backend/cpu/simd/scratch.h"
#include "core/dtype.h"

namespace onnxfuse::backend::cpu {
namespace {

// So many weights of a quantised panel are expanded at a time, and stay in the L1 cache.
constexpr int64_t kExpandedWeights = 4096;

}  // namespace

int64_t GemmKernel::row_bytes(const Panels& panels) const {
  if (nibbles_) return panels.layout().terms() / RowBytes::kCount * int64_t{sizeof(RowBytes)};
  if (microkernels_.copy_rows == nullptr) return 0;
  // An odd number of units apart, rows do not contend for a few sets of the cache.
  const int64_t unit = microkernels_.depth_unit;
  return 4 * unit * (ceil_div(panels.layout().depth(), unit) | (unit > 1 ? 1 : 0));
}

Rows GemmKernel::prepare(const std::byte** pointers, int64_t count, int64_t segments,
                         const Panels& panels, std::byte* memory) const {
  if (microkernels_.copy_rows == nullptr && !nibbles_) return {pointers, count, segments};
  const int64_t stride = row_bytes(panels);
  if (!nibbles_)
    microkernels_.copy_rows({pointers, count, segments}, panels.layout().depth() / segments, memory,
                            stride);
  for (int64_t row = 0; row < count; ++row) {
    if (nibbles_) {
      nibbles_->quantize(reinterpret_cast<const float*>(pointers[row]), panels.layout().terms(),
                         reinterpret_cast<RowBytes*>(memory + row * stride));
    }
    pointers[row] = memory + row * stride;
  }
  if (!separates(count)) return {pointers, count, 1};
  const int64_t padded = round_up(count, row_unit());
  microkernels_.outliers->transpose(memory, padded, stride, memory + padded * stride);
  return {pointers, count, 1, memory + padded * stride};
}

std::span<const SeparatedPanel> GemmKernel::separate(Rows rows, const Panels& panels,
                                                     PanelBand band) const {
  if (rows.transposed == nullptr) return {};
  const int64_t padded = round_up(rows.count, row_unit());
  const int64_t sum_bytes = padded * tile_columns() * int64_t{sizeof(int16_t)};
  const int64_t each_bytes = sum_bytes + panels.panel_bytes();
  std::byte* const memory =
      thread_scratch(ScratchUse::Outliers, band.count * (each_bytes + sizeof(SeparatedPanel)));
  const std::span separated(reinterpret_cast<SeparatedPanel*>(memory + band.count * each_bytes),
                            band.count);
  for (int64_t panel = 0; panel < band.count; ++panel) {
    const std::byte* const packed = band.data + panel * panels.panel_bytes();
    const Outliers outliers = panels.outliers(band.first + panel, packed);
    separated[panel] = {outliers.run(), packed, nullptr};
    if (outliers.count() == 0) continue;
    auto* const sums = reinterpret_cast<int16_t*>(memory + panel * each_bytes);
    std::byte* const words = memory + panel * each_bytes + sum_bytes;
    microkernels_.outliers->separate(outliers, rows.transposed, padded, sums, words);
    separated[panel] = {outliers.run(), words, sums};
  }
  return separated;
}

void GemmKernel::multiply_quantized(Rows rows, const Panels& panels, int64_t panel,
                                    const std::byte* panel_data, std::byte* out,
                                    int64_t out_stride) const {
  const int64_t terms = panels.layout().terms();
  const CodedPanel coded{panels.layout().coding, reinterpret_cast<const int32_t*>(panel_data),
                         panels.stride(panel), terms};
  auto* const results = reinterpret_cast<float*>(out);
  if (nibbles_) return nibbles_->multiply(rows.pointers, rows.count, coded, results, out_stride);
  if (rows.count == 1)
    return multiply_row(reinterpret_cast<const float*>(rows.pointers[0]), coded, results);

  alignas(kVectorBytes) std::array<float, kExpandedWeights> expanded;
  const int64_t most_depth = kExpandedWeights / tile_columns();
  const int64_t columns = panels.columns(panel);
  const Microkernel full = microkernels_.find(tile_rows(), columns);
  const Microkernel last = microkernels_.find((rows.count - 1) % tile_rows() + 1, columns);
  MicroProduct product{.segments = 1,
                       .panel = reinterpret_cast<std::byte*>(expanded.data()),
                       .panel_stride = panels.stride(panel),
                       .out_stride = out_stride,
                       .prefetch = product.panel};
  for (; product.skipped < terms; product.skipped += most_depth, product.accumulates = true) {
    product.depth = std::min(most_depth, terms - product.skipped);
    dequantize(coded, product.skipped, product.depth, expanded.data());
    for (int64_t row = 0; row < rows.count; row += tile_rows()) {
      product.rows = rows.pointers + row;
      product.out = out + row * out_stride * sizeof(float);
      (row + tile_rows() < rows.count ? full : last)(product);
    }
  }
}

void GemmKernel::multiply_band(Rows rows, int64_t first, int64_t count, const Panels& panels,
                               PanelBand band, const BandProducts& products) const {
  const int64_t last_stride = panels.stride(band.first + band.count - 1);
  const int64_t tiles = ceil_div(rows.count, tile_rows());
  const auto kernels_for = [&](int64_t height) {
    return std::pair(microkernels_.find(height, tile_columns()),
                     microkernels_.find(height, last_stride));
  };
  auto [full, last] = kernels_for(tile_rows());
  MicroProduct product{.segment_stride = rows.count,
                       .segments = rows.segments,
                       .depth = panels.layout().depth() / rows.segments,
                       .out_stride = products.out_stride,
                       .row_bytes = row_bytes(panels),
                       .finishing = products.finishing};
  for (int64_t row = 0, tile = first / tile_rows(); row < count; row += tile_rows(), ++tile) {
    const int64_t height = std::min(tile_rows(), count - row);
    if (height < tile_rows()) std::tie(full, last) = kernels_for(height);
    product.rows = rows.pointers + first + row;
    product.row = row;
    // The tiles take turns to fetch the panels of the next band.
    int64_t fetched = band.next != nullptr ? tile : band.count;
    for (int64_t panel = 0; panel < band.count; ++panel) {
      const bool is_last = panel + 1 == band.count;
      product.column = panel * tile_columns();
      product.panel = product.prefetch = band.data + panel * panels.panel_bytes();
      product.panel_stride = is_last ? last_stride : tile_columns();
      product.out =
          products.out + (row * products.out_stride + product.column) * microkernels_.total_bytes;
      if (!band.separated.empty()) {
        const auto& [run, words, sums] = band.separated[panel];
        product.run = run;
        product.panel = product.prefetch = words;
        product.outlier_sums =
            sums != nullptr ? sums + (first + row) * product.panel_stride : nullptr;
      }
      // The rows that follow these usually follow them in memory too.
      if (band.first + panel == 0 && tiles > 1)
        product.prefetch = product.rows[(rows.segments - 1) * rows.count + height - 1];
      if (panel == fetched) {
        product.prefetch = band.next + panel * panels.panel_bytes();
        fetched += tiles;
      }
      if (!prefetches(rows)) product.prefetch = nullptr;
      products.ahead.prefetch(row, height, product.column, product.panel_stride);
      (is_last ? last : full)(product);
    }
  }
}

void GemmKernel::multiply(Rows rows, const Panels& panels, int64_t panel,
                          const std::byte* panel_data, std::byte* out, int64_t out_stride,
                          const RowsDone& done) const {
  const auto [pointers, count, segments, transposed] = rows;
  if (panels.layout().coding.bits != 0) {
    multiply_quantized(rows, panels, panel, panel_data, out, out_stride);
    if (done) done(out, 0, count);
    return;
  }
  const DType type = panels.layout().type;
  const int64_t columns = panels.columns(panel);
  const int64_t out_row_bytes = out_stride * microkernels_.total_bytes;
  const int64_t depth = panels.layout().depth() / segments;
  if (depth == 0) std::memset(out, 0, count * out_row_bytes);
  if (depth == 0 && done) done(out, 0, count);

  // A chunk is several whole segments, or an even part of one.
  const int64_t most = microkernels_.most_depth;
  const int64_t chunk_segments = std::max<int64_t>(most / std::max<int64_t>(depth, 1), 1);
  const int64_t chunk_depth = round_up(ceil_div(depth, std::max<int64_t>(ceil_div(depth, most), 1)),
                                       microkernels_.depth_unit);
  const int64_t tiles = ceil_div(count, tile_rows());
  const Microkernel full = microkernels_.find(tile_rows(), columns);
  const Microkernel last = microkernels_.find(count - (tiles - 1) * tile_rows(), columns);
  // A short last tile is over too soon to fetch anything.
  const int64_t idle_tiles = tiles > 1 && count - (tiles - 1) * tile_rows() <= 2 ? 1 : 0;
  MicroProduct product{.segment_stride = count,
                       .panel = panel_data,
                       .panel_stride = panels.stride(panel),
                       .out_stride = out_stride,
                       .row_bytes = row_bytes(panels)};
  for (int64_t segment = 0; segment < segments; segment += chunk_segments) {
    product.segments = std::min(chunk_segments, segments - segment);
    for (product.skipped = 0; product.skipped < depth; product.skipped += chunk_depth) {
      product.depth = std::min(chunk_depth, depth - product.skipped);
      const int64_t steps = product.segments * product.depth;
      const std::byte* next = product.panel + steps * product.panel_stride * size_of(type);
      const bool is_final =
          segment + product.segments == segments && product.skipped + product.depth == depth;
      for (int64_t row = 0, left = tiles; left > 0; row += tile_rows(), --left) {
        product.rows = pointers + segment * count + row;
        product.out = done && is_final && !product.accumulates ? out : out + row * out_row_bytes;
        // The last few tiles of this chunk fetch the next, a part each.
        const int64_t part = (next - product.panel) - (left - idle_tiles) * steps * kCacheLine;
        product.prefetch = !prefetches(rows) ? nullptr : part >= 0 ? next + part : product.panel;
        (left > 1 ? full : last)(product);
        if (is_final && done) done(product.out, row, std::min(tile_rows(), count - row));
      }
      product.panel = next;
      product.accumulates = true;
    }
  }
}

}  // namespace onnxfuse::backend::cpu
