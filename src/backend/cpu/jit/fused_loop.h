// Machine code for a run of maps, whose values then never leave the vector registers.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <memory>
#include <vector>

#include "backend/cpu/simd/lane_program.h"
#include "backend/cpu/simd/routines.h"
#include "ir/op.h"

namespace onnxfuse::backend::cpu {

/// A program on 32-bit lanes that runs at every element of a tile. It holds no size, address or
/// constant of a model, so that many kernels and all their shapes share its code.
struct FusedLoop {
  static constexpr int kNoStep = -1;
  // What the registers of x86-64 allow.
  static constexpr int kMostStreams = 11;
  static constexpr int kMostStrips = 32;
  static constexpr int kMostCopies = 4;
  static constexpr int kMostSpills = 16;

  /// What a stream prefetches: what follows in memory, or for rows that lie apart what is `ahead`.
  enum class Prefetch : uint8_t { Nothing, Along, Ahead };

  /// Its result is named by its position.
  struct Step {
    enum class Kind : uint8_t {
      Scalar,    // The one element of `strip`.
      RowValue,  // Its element for this row.
      Constant,  // `bits`.
      Fetch,     // Prefetches from `strip`, which moves by its `row_bytes` as an `Ahead` does.
      Load,      // From the stream `strip` of `type`, widened.
      Store,     // To such a stream, narrowed.
      Sum,       // Of a float32 along each row, to that row's element of `strip`.
      Map,       // `op`, whose last operand is of `type`. A cast is to the other 32-bit type.
      Lane,      // `lane_op`, as a part of a function.
      Narrow,    // Rounds or wraps to `type`.
      Saturate,  // From float32 to the nearest value of the short integer `type`.
    };

    Kind kind;
    DType type;
    std::array<int, 3> in{kNoStep, kNoStep, kNoStep};
    ir::Op op{};
    int strip = 0;
    Prefetch prefetch{};
    LaneOp lane_op{};
    uint32_t bits = 0;
    bool bypasses_cache = false;  // Of a store, whose vectors must then be aligned.

    bool is_splat() const { return kind == Kind::Scalar || kind == Kind::RowValue; }
    bool is_stream() const {
      return kind == Kind::Fetch || kind == Kind::Load || kind == Kind::Store;
    }
    bool is_in_memory() const {
      return is_splat() || kind == Kind::Constant || kind == Kind::Fetch;
    }
    bool is_shift() const { return is(LaneOp::ShiftLeft) || is(LaneOp::ShiftRight); }
    bool is(LaneOp expected) const { return kind == Kind::Lane && lane_op == expected; }
    auto operator<=>(const Step&) const = default;
  };

  static bool can_map(ir::Op op, DType type);
  static bool can_hold(DType type) { return size_of(compute_type(type)) == 4; }

  /// Gives the step of its result.
  int add_function(const LaneProgram& function, int argument);

  /// Whether there are arguments of a function for which its steps do not hold.
  bool may_give_up() const;

  /// The one step that sums, if there is one.
  const Step* sum() const;

  std::vector<Step> steps;
};

/// A loop's arguments, which it overwrites as it goes.
struct LoopTile {
  /// A `Strip` without defaults, so that making a tile writes only those that are used.
  struct Rows {
    std::byte* data;
    int64_t row_bytes;
    int64_t ahead;  // In bytes.
  };

  struct alignas(kVectorBytes) Vector {
    std::array<std::byte, kVectorBytes> bytes;
  };

  int64_t rows;       // At least one.
  int64_t columns;    // At least a vector's. The last vector of a row overlaps the one before it.
  uint32_t gives_up;  // Is made non-zero if the loop meets such an argument.
  std::array<Rows, FusedLoop::kMostStrips> strips;
  std::array<Vector, FusedLoop::kMostStrips> splats;
  std::array<std::array<Vector, FusedLoop::kMostCopies>, FusedLoop::kMostSpills> spills;
};

struct LoopCode {
  void (*run)(LoopTile&);
  int64_t lanes;
  std::shared_ptr<const void> pages;
};

/// Whether this processor, and this process, can run generated code.
bool can_compile_loops();
/// Null if the loop needs more registers than there are. Its maps have the bits of the routines.
std::shared_ptr<const LoopCode> compile_loop(const FusedLoop& loop);

}  // namespace onnxfuse::backend::cpu
