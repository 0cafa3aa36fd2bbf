#pragma once

#include "compiler/plan/padding.h"
#include "runtime/script/liveness.h"
#include "runtime/trace/importer.h"

namespace onnxfuse::runtime {

/// Where a tensor that a stage leaves behind comes from.
struct ExportedTensor {
  enum class Kind : uint8_t {
    Computed,
    Operand,
    Known,
    State,  // The corner of an output that has an operand's memory and shape.
  };

  Kind kind;
  int index = 0;  // Of the program's output, or of the signature's operand.
  DType type{};
  ir::Dims shape;
  ir::Dims elements;
};

/// A value that a stage leaves in the store, or that the last gives to the caller.
struct Export {
  enum class Kind : uint8_t { Nothing, Tensor, Sequence };

  int64_t key;
  Kind kind = Kind::Nothing;
  std::optional<int64_t> head;  // The key of a sequence to which the tensors are appended.
  std::vector<ExportedTensor> tensors;
  std::optional<ops::SequenceEdit> edit;  // What is then done to that sequence.
  std::shared_ptr<const Hint> hint;
};

/// A stretch of a script, lowered for the values that it met.
struct Trace {
  Signature signature;
  ir::Program program;
  std::vector<int> operands;  // Of the signature, for each input of the program.
  /// Likewise, for each of its first outputs, which take their memory.
  std::vector<int> overwritten;
  std::vector<Export> exports;
  std::optional<compiler::Padding> padding;  // If it has any to skip.

  int next = 0;  // The statement at which the next stage begins.
  bool is_last = false;
  const Loop* stacks_of = nullptr;  // A loop that has ended, whose slices are now to be stacked.
  std::string ending;               // Why it ends there.
};

struct TraceRequest {
  const Script& script;
  const Slots& outputs;
  std::span<const StatePair> states;
  const Liveness& liveness;
  int start;
  const Store& store;
  const ReadElements& read;
  SizeHistory* history;
  int mask_slot = kNoSlot;  // Of the input that `Options::skip_padding` names.
};

/// Lowers statements from `start` until the script ends, or until the data has to be looked at.
std::unique_ptr<Trace> trace_stage(const TraceRequest& request);

}  // namespace onnxfuse::runtime
