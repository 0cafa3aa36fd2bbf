#pragma once

#include "backend/cpu/gemm/dequantization.h"
#include "backend/cpu/gemm/outliers.h"
#include "backend/launch.h"
#include "backend/weight_cache.h"
#include "core/util.h"
#include "core/weight.h"
#include "platform/thread_pool.h"

namespace onnxfuse::backend::cpu {

/// Where the right operand of a product lies, in elements. The depth may be several axes, as it is
/// for the filters of a convolution; and each of `groups` has columns of its own.
struct MatrixLayout {
  DType type;
  Shape depth_shape;
  Shape depth_strides;
  int64_t columns;
  int64_t column_stride;
  int64_t groups = 1;
  int64_t group_stride = 0;
  Coding coding;

  /// As it is stored, and as it is multiplied.
  int64_t depth() const;
  int64_t terms() const {
    return coding.bits == 0 ? depth() : depth() / coding.block_words() * coding.block;
  }

  auto operator<=>(const MatrixLayout&) const = default;
};

/// A matrix as panels: each a few columns wide, padded to whole vectors, and contiguous in depth.
class Panels {
 public:
  /// A full panel is `width` columns wide, and the last is padded to a multiple of `unit`.
  /// Each is as deep as a multiple of `depth_unit`.
  Panels(MatrixLayout layout, int64_t width, int64_t unit, int64_t depth_unit = 1,
         bool has_outliers = false);

  const MatrixLayout& layout() const { return layout_; }

  /// In one group.
  int64_t count() const { return count_; }
  int64_t first_column(int64_t panel) const { return panel * width_; }
  int64_t columns(int64_t panel) const {
    return std::min(width_, layout_.columns - panel * width_);
  }
  int64_t stride(int64_t panel) const {
    return panel + 1 < count_ ? width_ : round_up(columns(panel), unit_);
  }
  int64_t padded_columns() const { return round_up(layout_.columns, unit_); }

  /// Of a full panel, and of all.
  int64_t panel_bytes() const { return width_ * depth_bytes_; }
  int64_t bytes() const { return layout_.groups * group_bytes_; }
  int64_t offset(int64_t group, int64_t panel) const {
    return group * group_bytes_ + panel * panel_bytes();
  }

  Outliers outliers(int64_t panel, const std::byte* packed) const {
    return {packed, depth_, stride(panel)};
  }

  void pack(const std::byte* matrix, int64_t group, int64_t panel, std::byte* packed) const;
  void unpack(const std::byte* packed, int64_t group, int64_t panel, std::byte* matrix) const;

  auto operator<=>(const Panels&) const = default;

 private:
  template <typename Visit>
  void for_each_run(int64_t group, int64_t panel, Visit visit) const;

  MatrixLayout layout_;
  int64_t width_;
  int64_t unit_;
  bool has_outliers_;
  int64_t count_;
  int64_t depth_;  // With its padding.
  int64_t depth_bytes_;
  int64_t group_bytes_;
};

/// The weights that a session has packed. Each replaces its original.
class PackedWeights {
 public:
  explicit PackedWeights(const MemoryBudget& budget) : packed_(budget) {}

  /// The panels, as bytes, if the region is the same part of a weight on every run.
  std::optional<Tensor> find_or_pack(const Region& region, const Binder& binder,
                                     const Panels& panels, ThreadPool& pool);

  /// Likewise, for panels that `make` computes from the region's first element on.
  std::optional<Tensor> find_or_make(const Region& region, const Binder& binder,
                                     const Panels& panels,
                                     const std::function<Weight::Form(const std::byte*)>& make);

  void prune() { packed_.prune(); }
  int64_t bytes() const { return packed_.bytes(); }

 private:
  /// `make` is given the weight, and the region's offset in it.
  std::optional<Tensor> find(const Region& region, const Binder& binder, const Panels& panels,
                             const std::function<Weight::Form(const WeightPtr&, int64_t)>& make);

  WeightCache<std::pair<int64_t, Panels>> packed_;
};

}  // namespace onnxfuse::backend::cpu
