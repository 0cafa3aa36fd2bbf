// What a session says about itself.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnxfuse/dtype.h"

namespace onnxfuse {

/// One axis as the model declares it: a fixed size, a name, or neither.
struct Dimension {
  std::optional<int64_t> size;
  std::string name;
};

/// An input or output as the model declares it.
struct ONNXFUSE_API ValueInfo {
  std::string name;
  DType dtype = DType::Float32;
  std::optional<std::vector<Dimension>> shape;  ///< Absent if the rank is unknown.
  bool is_sequence = false;
  bool is_optional = false;

  /// As in "float32[batch,3]".
  std::string describe() const;
};

/// What a model says of itself, with the names that ONNX Runtime gives the same.
struct ModelMetadata {
  std::string producer_name;
  std::string graph_name;
  std::string domain;
  std::string description;
  std::string graph_description;
  int64_t version = 0;
  std::map<std::string, std::string> custom_metadata_map;
};

/// A value within a model.
struct NodeOutput {
  std::string name;
  std::string node;  ///< As in `node "pool" (ReduceMax)`.
};

struct ONNXFUSE_API Stats {
  int64_t runs = 0;
  int64_t traces = 0;           ///< Stages lowered and planned.
  int64_t bindings = 0;         ///< Plans bound to new sizes.
  int64_t cache_hits = 0;       ///< Stages that found both their plan and their binding.
  int64_t compilations = 0;     ///< Kernels compiled by NVRTC.
  int64_t disk_cache_hits = 0;  ///< Kernels read from the disk cache instead.
  int64_t graph_replays = 0;    ///< Stages run as a CUDA graph.
  int64_t plans_held = 0;
  int64_t bindings_held = 0;
  int64_t weight_bytes = 0;     ///< Constants in the memory of the session's device.
  int64_t workspace_bytes = 0;  ///< Arenas and scratch.
  int64_t pool_bytes = 0;       ///< Memory kept for future outputs.
  int64_t skipped_tokens = 0;   ///< Padding that packed steps have left out.

  int64_t bytes_held() const { return weight_bytes + workspace_bytes + pool_bytes; }

  /// All of the above, by name.
  std::vector<std::pair<const char*, int64_t>> fields() const;
};

/// One kernel or library call.
struct StepReport {
  std::string kind;                  ///< "pointwise", "reduction", "matmul" and so on.
  std::string schedule;              ///< How the work is laid out on the device.
  std::vector<std::string> nodes;    ///< The ONNX nodes that it computes, as `name (Operator)`.
  std::vector<std::string> sources;  ///< CUDA source of the kernels that are our own.
  int64_t bytes = 0;                 ///< Read and written, each element once.
  int64_t operations = 0;            ///< Arithmetic operations; a multiply-add counts two.

  /// The rows of the device's table that the compiler chose for it; see `implementations()`.
  std::vector<std::string> implementations;

  /// Why a faster form was not used, such as for a softmax between two products.
  std::vector<std::string> notes;

  /// What a matmul or a convolution multiplies, as in "uint8 x int8". Empty for other steps.
  std::string factors;
};

/// A stretch of the model that runs without the host looking at any data.
struct StageReport {
  std::vector<StepReport> steps;
  int64_t arena_bytes = 0;
  int guards = 0;      ///< Conditions on sizes under which the stage's plan is reused.
  std::string ending;  ///< Why the stage ends before the model does; empty for the last.
};

struct ONNXFUSE_API Explanation {
  int64_t nodes = 0;  ///< In the model, with functions expanded and subgraphs included.
  std::vector<StageReport> stages;

  /// Those of all stages.
  std::vector<StepReport> steps() const;

  /// As `onnxfuse explain` prints it.
  std::string text(bool with_sources = false) const;
};

/// A program at one point of its compilation, as text. The form may change between releases.
struct Listing {
  int stage = 0;       ///< From 1.
  int loop_depth = 0;  ///< Above 0 for the body of a loop, which is compiled by itself.
  std::string after;   ///< "trace", the name of a pass, or "plan".
  std::string text;
};

/// One way in which a kind of device runs matmuls, convolutions or attention.
struct ImplementationInfo {
  std::string device;  ///< "cpu" or "cuda".
  std::string kind;    ///< As in `StepReport`.
  std::string name;
  std::string summary;
  bool available = false;  ///< Whether this machine's processor has the instructions for it.
};

/// A row of the operator table.
struct OperatorInfo {
  std::string domain;
  std::string name;
  int first_opset = 0;
  int last_opset = 0;
  std::string signature;   ///< As in "T, int64? -> T".
  std::string attributes;  ///< As in "axis:int mode:a|b".
  std::vector<std::pair<std::string, std::vector<DType>>> type_variables;
};

}  // namespace onnxfuse
