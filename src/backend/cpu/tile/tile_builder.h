#pragma once

#include <map>

#include "backend/cpu/tile/tile_program.h"

namespace onnxfuse::backend::cpu {

inline int64_t bytes_of(DType type) { return static_cast<int64_t>(size_of(type)); }

/// Appends operations to a tile program. A value is named by its slot, and an access by its walk.
/// It knows how values lie in a tile, and nothing of the instructions that they stand for.
class TileBuilder {
 public:
  /// Gives each of the kernel's accesses the walk of the same number.
  TileBuilder(const Kernel& kernel, const Binder& binder, int64_t accumulator_stride,
              TileProgram& program);

  Slot slot(int index) const { return program_.slots[index]; }
  int add_slot(Slot slot, bool is_invariant = false);
  int add_register(DType type, Span span);
  Span span_of(std::array<int, 3> operands) const;
  Span span_of_walk(int index) const;
  bool is_dense(int index) const;

  /// Whether routines can work on a walk's memory as it lies.
  bool is_direct(int index, DType type) const;

  /// An operation that is the same for every tile goes into the setup, and any other into the
  /// current section. Gives its result.
  int emit(TileOp op);

  int locate(int walk, DType type, int offset = kNone);
  int spread(int value, Span span);
  int compute(const Formula& formula, std::array<int, 3> in, int out);
  int convert(int value, DType from, DType to);

  /// Over the tile's reduced sides, of a value of `type` or, if `squares`, of its squares.
  int reduce_tile(int value, ir::Reducer reducer, DType type, bool squares);

  /// Adds a tile's result to a running total that starts from `identity`. `type` is that of the
  /// values, which for an arg-reduction is not that of the result.
  int accumulate(int partial, ir::Reducer reducer, DType type, int64_t identity);

 protected:
  TileProgram& program_;
  const Tiling& tiling_;
  Section* section_ = nullptr;
  std::vector<bool> is_invariant_;  // For each slot.
  std::map<std::tuple<const Section*, int, bool, bool>, int> spread_;

 private:
  void add_walk(const Access& access, int index, const Binder& binder, int64_t accumulator_stride);
  void add_stage(const Kernel& kernel, int index);
  template <typename Stride>
  int add_walk(Place place, Stride stride_along);

  /// The row-major position among the reduced axes.
  int position_walk();
  bool is_fixed(int walk) const;
  int reduce(int value, ir::Reducer reducer, DType type, bool squares, Span out,
             bool is_flat = false);

  // Rows this short would leave most of each vector empty, so the tile is taken as one row.
  bool has_short_rows_;
};

}  // namespace onnxfuse::backend::cpu
