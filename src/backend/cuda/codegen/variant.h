#pragma once

#include <optional>

#include "backend/cuda/codegen/schedule.h"
#include "backend/cuda/runtime/arguments.h"

namespace onnxfuse::backend::cuda {

/// A number in generated code: a literal, or one of the kernel's parameters.
struct Term {
  int64_t value = 0;
  bool is_parameter = false;

  bool is(int64_t literal) const { return !is_parameter && value == literal; }
  auto operator<=>(const Term&) const = default;
};

/// How an access turns one side's index into an offset.
struct Addressing {
  struct Digit {
    Term extent;  // Unused for the outermost.
    Term stride;
    auto operator<=>(const Digit&) const = default;
  };

  std::vector<Digit> digits;  // Innermost first.
  bool is_linear = false;     // Whether a patch stays within the innermost.

  bool is_constant() const;
  bool is_constant_in_patch() const {
    return is_constant() || (is_linear && digits[0].stride.is(0));
  }
  auto operator<=>(const Addressing&) const = default;
};

/// Which positions of a patch lie side by side in memory, and so move together.
struct Packing {
  int kept_step = 0;  // Within the pack; 0 if the pack does not run along that side.
  int swept_step = 0;
  int count = 1;
  int word_bytes = 1;
  auto operator<=>(const Packing&) const = default;
};

/// All that the source of a kernel depends on, besides the kernel itself.
struct Variant {
  enum class Role : uint8_t {
    Source,
    Destination,
    Partials,
    Control,
    Size,
    Stride,
    Divisor,
    Scalar
  };
  struct Parameter {
    Role role;
    DType type{};
    auto operator<=>(const Parameter&) const = default;
  };

  struct Step {
    Term value;  // A pointer, a constant, an index's offset, a fault's origin or posted partials.
    Addressing kept;
    Addressing swept;
    Packing packing;
    bool varies_in_kept = false;  // Within a patch.
    bool varies_in_swept = false;
    auto operator<=>(const Step&) const = default;
  };

  Schedule schedule;
  bool is_wide = false;  // Whether indices need 64 bits.
  Term kept_size;
  Term swept_size;
  Term parts;
  Term fastest_blocks;  // Along whichever side neighbouring blocks run.
  Term kept_rows;       // With a `KeptTile`: the sizes of the matrix, and its height in tiles.
  Term kept_columns;
  Term tiles_down;
  Term slices;  // That are interleaved.
  Term peel_phase;
  Term control;
  Term pass;                // Of a split kernel, which is launched once for each.
  std::vector<Step> steps;  // For each instruction.
  std::vector<Parameter> parameters;

  auto operator<=>(const Variant&) const = default;
};

struct BoundVariant {
  Variant variant;
  Arguments arguments;
  int64_t blocks;
  int launches = 1;
  int64_t scratch_bytes = 0;
};

BoundVariant choose_variant(const Kernel& kernel, const Space& space, const Scheduled& scheduled,
                            const Binder& binder);

/// The passes of a kernel whose reduced axes are those of the swept side.
compiler::ReductionPasses passes_under(const Schedule& schedule, Kernel kernel);

}  // namespace onnxfuse::backend::cuda
