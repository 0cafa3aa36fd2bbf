#pragma once

#include <functional>

#include "backend/cpu/gemm/microkernel.h"
#include "backend/cpu/gemm/packed_matrix.h"

namespace onnxfuse::backend::cpu {

/// Is given the products of `count` rows as soon as they are complete. They do not last.
using RowsDone = std::function<void(std::byte* products, int64_t first, int64_t count)>;

/// A panel whose `Outliers` have been multiplied by some rows.
struct SeparatedPanel {
  int run;
  const std::byte* words;
  const int16_t* sums;  // Null if it has none.
};

/// Neighbouring panels, whose products make whole runs of the result's rows.
struct PanelBand {
  int64_t first;
  int64_t count;
  const std::byte* data;
  const std::byte* next;  // The band to prefetch, if any.
  std::span<const SeparatedPanel> separated;
};

/// Where the products of a band go.
struct BandProducts {
  std::byte* out;
  int64_t out_stride;
  const Finishing* finishing;  // If given, takes the place of `out`.
  Matrices ahead;              // Is prefetched tile by tile.
};

/// Rows times one panel, or a band. It decides the shape of a tile, and so how the right operand is
/// packed; its callers know neither.
class GemmKernel {
 public:
  explicit GemmKernel(Microkernels microkernels, std::optional<NibbleKernel> nibbles = std::nullopt)
      : microkernels_(microkernels), nibbles_(nibbles) {}

  int64_t tile_rows() const { return microkernels_.rows; }
  int64_t tile_columns() const { return microkernels_.vectors * microkernels_.lanes; }

  Panels panels_for(MatrixLayout layout) const {
    return {std::move(layout), tile_columns(), microkernels_.lanes, microkernels_.depth_unit,
            microkernels_.outliers.has_value()};
  }

  /// Rows take as much memory, and some of the time, as the next multiple of this.
  int64_t row_unit() const {
    return microkernels_.outliers ? OutlierRoutines::kRowUnit : tile_rows();
  }

  /// The memory that `prepare` needs for each row.
  int64_t prepared_bytes(const Panels& panels) const {
    return row_bytes(panels) * (microkernels_.outliers ? 2 : 1);
  }

  /// Rows in the form that `multiply` takes, which for some kernels is a copy in `memory`. It may
  /// overwrite the pointers.
  Rows prepare(const std::byte** pointers, int64_t count, int64_t segments, const Panels& panels,
               std::byte* memory) const;

  /// Writes whole vectors, and may write whole tiles, to `out`, whose rows are `out_stride`
  /// elements apart.
  void multiply(Rows rows, const Panels& panels, int64_t panel, const std::byte* panel_data,
                std::byte* out, int64_t out_stride, const RowsDone& done = {}) const;

  /// Whether the whole depth is multiplied at once, as a band's is.
  bool takes_bands(const Panels& panels) const {
    return !nibbles_ && panels.layout().coding.bits == 0 && tile_rows() <= kMostBandTileRows &&
           panels.layout().depth() > 0 && panels.layout().depth() <= microkernels_.most_depth;
  }

  /// Whether `multiply_band` takes a `Finishing`, which must not write past so many columns.
  bool can_finish(int64_t columns) const {
    return microkernels_.has_float_totals && columns % microkernels_.lanes == 0;
  }

  /// Whether it takes out the outliers for so many rows. Fewer wait for memory, and are better off
  /// widening the bytes as they arrive.
  bool separates(int64_t rows) const {
    return microkernels_.outliers && rows >= kLeastSeparatedRows;
  }

  /// A band's `separated`, if it does. It lasts until this thread asks again.
  std::span<const SeparatedPanel> separate(Rows rows, const Panels& panels, PanelBand band) const;

  /// Gives the bits that `multiply` would, for `count` of the rows from `first` on. Each tile of
  /// rows stays in the L1 cache while the band passes.
  void multiply_band(Rows rows, int64_t first, int64_t count, const Panels& panels, PanelBand band,
                     const BandProducts& products) const;

 private:
  static constexpr int64_t kLeastSeparatedRows = 12;

  // A taller tile of rows, as AMX's is, would not stay in the L1 cache.
  static constexpr int64_t kMostBandTileRows = 16;

  // The processor streams the panels of one row of floats faster if it is left to itself.
  bool prefetches(Rows rows) const { return rows.count > 1 || !microkernels_.has_float_totals; }

  int64_t row_bytes(const Panels& panels) const;

  void multiply_quantized(Rows rows, const Panels& panels, int64_t panel,
                          const std::byte* panel_data, std::byte* out, int64_t out_stride) const;

  Microkernels microkernels_;
  std::optional<NibbleKernel> nibbles_;  // Which then takes their place.
};

}  // namespace onnxfuse::backend::cpu
