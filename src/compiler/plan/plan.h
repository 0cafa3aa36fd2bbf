#pragma once

#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "compiler/plan/kernel.h"
#include "compiler/plan/padding.h"
#include "ir/node.h"

namespace onnxfuse::compiler {

struct Plan;

struct Buffer {
  enum class Home : uint8_t { Input, Output, Weight, Arena };

  Home home;
  DType type;
  Dims shape;
  int index = 0;  // Among the inputs or the outputs.
  WeightPtr weight;
};

/// A strided view of a buffer, in elements.
struct Region {
  int buffer;
  DType type;
  Dim offset;
  Dims shape;
  Dims strides;

  bool is_dense() const;

  /// Whether neighbours along an axis, counted from the end if negative, are neighbours in memory.
  bool is_contiguous(int axis) const;
};

/// A primitive that a back end runs whole. Its outputs are dense.
struct Call {
  ir::Primitive primitive;
  std::vector<Region> inputs;
  std::vector<Region> outputs;

  /// Of a matmul or convolution, in place of storing the output. See `EpilogueLayout`.
  std::optional<Kernel> epilogue;

  /// Of a loop. The first input holds the trips' numbers, and the outputs are followed by a spare
  /// for each state.
  std::shared_ptr<const Plan> body;

  /// Of an attention. Each has the four axes of its value, finds the products in the accumulator,
  /// and leaves its result there.
  std::map<ir::Attention::Role, Kernel> programs;

  /// If present, makes the first input. That buffer then has no place but what the launch gives it.
  std::shared_ptr<const Call> producer;
};

/// Of the weights of a matmul or a convolution, which is 0 if they have no `ir::Coding`. Nothing
/// for any other call.
std::optional<int> bits_of_codes(const Call& call);

struct Step {
  std::variant<Kernel, Call> work;
  std::vector<int> origins;  // Sorted.

  /// The rows of the table that led to it, the first chosen first.
  std::vector<std::string_view> implementations;

  /// Why a faster form was not used.
  std::vector<std::string> notes;

  /// The buffers that the step reads or writes, with repeats.
  std::vector<int> buffers() const;

  /// All that may differ from one run of the step to the next, each once.
  Dims dynamic_dims() const;
};

/// What to run, for any sizes that pass the guards of the tape that its Dims are on.
struct Plan {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  int inputs = 0;
  int outputs = 0;
  /// Every constant that was computed on the way, for other plans to find while this one lasts.
  std::vector<WeightPtr> folded;
  /// Present if any step runs on packed tokens.
  std::optional<RowEnds> packed;

  /// For each buffer, the steps that read or write it, in order.
  std::vector<std::vector<int>> users() const;

  void erase_steps(const std::vector<bool>& is_erased);
};

}  // namespace onnxfuse::compiler
